//! Which release a program is, and for which platform.
//!
//! Both programs have that as a stamp of text within their files. So it can be read from a program for any platform,
//! without running it.

use semver::Version;

const MARKER_BYTES: usize = 24;
const STAMP_BYTES: usize = 128;
/// The marker, the release, a space and the platform, padded with zeros.
static STAMP: [u8; STAMP_BYTES] = concatenate(&[
    "\x01idlegrid build stamp 1:",
    env!("CARGO_PKG_VERSION"),
    " ",
    std::env::consts::OS,
    "-",
    std::env::consts::ARCH,
]);

/// What a program's stamp says.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    /// Its release.
    pub release: Version,
    /// Such as `linux-x86_64`.
    pub platform: String,
}

impl Stamp {
    /// That of this program.
    pub fn own() -> Self {
        Self::find(own_bytes()).expect("the stamp is made of a version and a platform")
    }

    /// That of the program with these contents; `None` if it is not one of idlegrid's.
    pub fn find(program: &[u8]) -> Option<Self> {
        memchr::memmem::find_iter(program, &own_bytes()[..MARKER_BYTES]).find_map(|at| {
            let padded = program.get(at + MARKER_BYTES..at + STAMP_BYTES)?;
            let (release, platform) =
                str::from_utf8(padded).ok()?.trim_end_matches('\0').split_once(' ')?;
            let is_plain =
                platform.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
            Some(Self {
                release: release.parse().ok()?,
                platform: is_plain.then_some(platform)?.into(),
            })
        })
    }
}

/// This program's release, as its stamp has it.
pub fn release() -> &'static str {
    let text = str::from_utf8(&own_bytes()[MARKER_BYTES..]).unwrap_or_default();
    text.split(' ').next().unwrap_or_default()
}

/// The optimiser must keep the stamp in one piece, and read it from there.
fn own_bytes() -> &'static [u8] {
    std::hint::black_box(&STAMP)
}

const fn concatenate(parts: &[&str]) -> [u8; STAMP_BYTES] {
    let mut stamp = [0; STAMP_BYTES];
    let mut rest = stamp.as_mut_slice();
    let mut index = 0;
    while index < parts.len() {
        let (next, after) = rest.split_at_mut(parts[index].len());
        next.copy_from_slice(parts[index].as_bytes());
        rest = after;
        index += 1;
    }
    stamp
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stamp_is_found_in_this_programs_file_and_not_in_a_cut_one() {
        let stamp = Stamp::find(&std::fs::read(std::env::current_exe().unwrap()).unwrap()).unwrap();
        assert_eq!(
            stamp,
            Stamp { release: release().parse().unwrap(), platform: crate::task::platform() }
        );
        assert_eq!(release(), env!("CARGO_PKG_VERSION"));
        assert_eq!(Stamp::find(&STAMP[..STAMP_BYTES - 1]), None);
    }
}
