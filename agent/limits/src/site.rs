//! The limits that an admin sets for trusted PCs, and how they combine with a PC's own.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{Bounded, Limits, LimitsText, Percent, Rate, Span, When};

/// The keys and tables that a site may set. The others open the PC to jobs or to updates, or could cut it off.
#[rustfmt::skip]
const SITE_KEYS: [&str; 22] = [
    "when", "idle_after", "others_cpu", "others_gpu", "hours", "pause_for", "temperature", "on_battery", "on_metered",
    "keep_awake", "device", "threads", "allow_custom", "allow_programs", "suspend_for", "memory", "disk", "download",
    "upload", "tray", "shares", "watts",
];
const MAX_VALUE_BYTES: usize = 1000;

/// Limits by their keys, each as it is typed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteLimits(BTreeMap<String, String>);

impl SiteLimits {
    /// Takes those of the limits that pass [`check`](Self::check).
    pub fn new(mut limits: BTreeMap<String, String>) -> Self {
        limits.retain(|key, typed| Self::check(key, typed).is_ok());
        Self(limits)
    }

    /// Fails unless a site may set this key to this value. The error names the key.
    pub fn check(key: &str, typed: &str) -> Result<()> {
        ensure!(
            typed.len() <= MAX_VALUE_BYTES,
            "{key}: a value has at most {MAX_VALUE_BYTES} bytes"
        );
        let mut text = LimitsText::default();
        let is_for_sites = SITE_KEYS.contains(&key.split('.').next().unwrap_or(key));
        if !is_for_sites && text.typed(key).is_some() {
            bail!("{key}: it is set on the PC alone, with `idlegrid-agent limits`");
        }
        text.set(key, typed)
    }

    /// The keys that the site sets and for which the PC has a value of its own: one that is not as in `usual`, or
    /// that its `keep_own` lists.
    pub fn contested(&self, own: &LimitsText, usual: &LimitsText) -> Result<Vec<String>> {
        let kept = own.parse()?.keep_own;
        let is_own = |key: &&String| kept.contains(key) || own.typed(key) != usual.typed(key);
        Ok(self.0.keys().filter(is_own).cloned().collect())
    }

    /// The PC's text, with the site's value for each key that is not [contested](Self::contested).
    pub fn fill_in(&self, own: &LimitsText, usual: &LimitsText) -> Result<LimitsText> {
        let contested = self.contested(own, usual)?;
        let others = self.0.clone().into_iter().filter(|(key, _)| !contested.contains(key));
        own.clone().with(&Vec::from_iter(others))
    }

    /// The limits in force: the site's, except where the PC's own are stricter.
    pub fn apply(&self, own: &LimitsText, usual: &LimitsText) -> Result<Limits> {
        let all = Vec::from_iter(self.0.clone());
        let filled_in = self.fill_in(own, usual)?;
        let site = filled_in.clone().with(&all)?.parse()?;
        // A share for one GPU overrides that for all, so each side's table is read by itself.
        let shares = own.parse()?.shares.min(&LimitsText::default().with(&all)?.parse()?.shares);
        Ok(Limits { shares, ..stricter(filled_in.parse()?, site) })
    }

    /// Each as `KEY=VALUE`.
    pub fn describe(&self) -> Vec<String> {
        self.0.iter().map(|(key, typed)| format!("{key}={typed}")).collect()
    }
}

/// For each limit, the value that lends less. Where neither does, as for `device`, the PC's own holds.
fn stricter(own: Limits, site: Limits) -> Limits {
    /// `None` is no limit.
    fn least<T: Copy>(a: Option<T>, b: Option<T>, size: fn(&T) -> u64) -> Option<T> {
        a.into_iter().chain(b).min_by_key(size)
    }
    let rank =
        |when: &When| [When::LoggedOut, When::Idle, When::Always].iter().position(|it| it == when);
    let added = site.pause_for.iter().filter(|name| !own.pause_for.contains(name));
    Limits {
        when: std::cmp::min_by_key(own.when, site.when, rank),
        idle_after: Span(own.idle_after.0.max(site.idle_after.0)),
        others_cpu: Percent(own.others_cpu.0.min(site.others_cpu.0)),
        others_gpu: Percent(own.others_gpu.0.min(site.others_gpu.0)),
        site_hours: site.hours,
        pause_for: own.pause_for.iter().chain(added).cloned().collect(),
        temperature: least(own.temperature, site.temperature, |&Bounded(it)| it.into()),
        on_battery: own.on_battery && site.on_battery,
        on_metered: own.on_metered && site.on_metered,
        keep_awake: own.keep_awake && site.keep_awake,
        threads: least(own.threads, site.threads, |&Bounded(it)| it.into()),
        allow_custom: own.allow_custom && site.allow_custom,
        allow_programs: own.allow_programs && site.allow_programs,
        suspend_for: Span(own.suspend_for.0.min(site.suspend_for.0)),
        memory: least(own.memory, site.memory, |size| size.0),
        disk: std::cmp::min_by_key(own.disk, site.disk, |size| size.0),
        download: least(own.download, site.download, |&Rate(it)| it),
        upload: least(own.upload, site.upload, |&Rate(it)| it),
        ..own
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, DeviceLabel};

    fn changes(words: &str) -> Vec<Change> {
        let change =
            |word: &str| word.split_once('=').map(|(key, value)| (key.into(), value.into()));
        words.split(' ').filter_map(change).collect()
    }

    fn in_force(own: &str, site: &str) -> Limits {
        let own = LimitsText::default().with(&changes(own)).unwrap();
        SiteLimits::new(changes(site).into_iter().collect())
            .apply(&own, &LimitsText::default())
            .unwrap()
    }

    #[test]
    fn the_site_replaces_a_default_and_of_two_choices_the_stricter_holds() {
        for (key, strict, loose) in [
            ("when", "logged-out", "always"),
            ("idle_after", "1h", "1s"),
            ("others_cpu", "1", "90"),
            ("others_gpu", "1", "90"),
            ("temperature", "60", "90"),
            ("threads", "1", "8"),
            ("suspend_for", "1m", "1h"),
            ("memory", "1GB", "9GB"),
            ("disk", "1GB", "90GB"),
            ("download", "1MB", "9MB"),
            ("upload", "1MB", "9MB"),
            ("shares.cpu", "10", "90"),
            ("on_battery", "false", "true"),
            ("on_metered", "false", "true"),
            ("keep_awake", "false", "true"),
            ("allow_custom", "false", "true"),
            ("allow_programs", "false", "true"),
        ] {
            let [strict, loose] = [strict, loose].map(|value| format!("{key}={value}"));
            let kept = |own: &str| format!("{own} keep_own={key}");
            assert_eq!(in_force("", &loose), in_force(&loose, ""), "{key}");
            assert_ne!(in_force(&loose, ""), in_force(&strict, ""), "{key}");
            assert_eq!(in_force(&kept(&strict), &loose), in_force(&kept(&strict), ""), "{key}");
            assert_eq!(in_force(&loose, &strict), in_force(&strict, ""), "{key}");
        }
    }

    #[test]
    fn lists_add_up_and_no_share_for_one_gpu_beats_the_other_sides_for_all() {
        let limits = in_force(
            "pause_for=a hours=mon shares.gpu2=90",
            "pause_for=b hours=9-17 shares.gpu=50",
        );
        assert_eq!(limits.pause_for, ["a", "b"]);
        assert_eq!(
            [limits.hours, limits.site_hours],
            ["mon", "9-17"].map(|it| it.parse().unwrap())
        );
        assert_eq!(limits.shares.of(DeviceLabel::Gpu(2)), Percent(50));
        assert_eq!(
            in_force("shares.gpu=30", "shares.gpu2=80").shares.of(DeviceLabel::Gpu(2)),
            Percent(30)
        );
    }

    #[test]
    fn a_site_cannot_open_a_pc_or_cut_it_off() {
        let site = "program_sandbox=false program_network=true program_folders=/ program_writable_folders=/ \
                    program_accounts=ann proxy=a:1 ca_file=a updates=always keep_own=when of_a_later_release=1";
        assert_eq!(in_force("", site), Limits::default());
        let refusal = SiteLimits::check("program_sandbox", "false").unwrap_err().to_string();
        assert!(refusal.contains("on the PC alone"), "{refusal}");
    }
}
