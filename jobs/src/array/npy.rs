//! The header of NumPy's `.npy` format, versions 1 to 3.

use std::io::Read;

use idlegrid_common::Scalar;
use idlegrid_files::{Content, Result, refuse};
use py_literal::Value;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// The size of every header that is written here.
pub const HEADER_BYTES: usize = idlegrid_files::HEADER_BYTES;
const MAX_HEADER_BYTES: usize = 1 << 16;
/// The most text in a header, apart from the spaces that pad it.
const MAX_TABLE_BYTES: usize = 2048;
const MAX_DIMENSIONS: usize = 64;

/// What a `.npy` file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The type of its numbers.
    pub scalar: Scalar,
    /// The length of each axis.
    pub shape: Vec<u64>,
    /// Whether they are big-endian.
    pub is_swapped: bool,
    /// Whether the first axis varies fastest.
    pub is_fortran: bool,
    /// Where they start.
    pub start: u64,
}

/// The header for little-endian numbers in C order, with at most two axes.
pub fn header(scalar: Scalar, shape: &[u64]) -> Vec<u8> {
    let order = if scalar.bytes() == 1 { '|' } else { '<' };
    let code = code(scalar);
    let table = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {}, }}",
        tuple(shape)
    );
    let room = HEADER_BYTES - 10;
    let table = format!("{table:<width$}\n", width = room - 1);
    [MAGIC, &[1, 0], &(room as u16).to_le_bytes(), table.as_bytes()].concat()
}

/// A shape as Python prints it.
pub(crate) fn tuple(shape: &[u64]) -> String {
    let lengths: Vec<_> = shape.iter().map(u64::to_string).collect();
    format!("({}{})", lengths.join(", "), if shape.len() == 1 { "," } else { "" })
}

fn code(scalar: Scalar) -> String {
    format!("{}{}", &scalar.to_string()[..1], scalar.bytes())
}

impl Header {
    /// Reads a file's header, and checks that its numbers are all there.
    pub fn read(content: &Content) -> Result<Self> {
        let mut head = Vec::new();
        content.open(0)?.take(MAX_HEADER_BYTES as u64).read_to_end(&mut head)?;
        let (length, rest) = match head.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
            Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => {
                (u32::from_le_bytes([a, b, c, d]), rest)
            }
            Some(&[version @ (0 | 4..), ..]) => {
                refuse!("it is a .npy file of version {version}, and only 1 to 3 are read")
            }
            Some(_) => refuse!("the file is truncated: it ends within its header"),
            None => refuse!("it is not a .npy file; write it with numpy.save"),
        };
        let Some(table) = rest.get(..length as usize) else {
            refuse!("the file is truncated, or its header is over {MAX_HEADER_BYTES} bytes");
        };
        let table = parse_table(table)?;
        let value = |key: &str| {
            table
                .iter()
                .find(|(name, _)| name.as_string().is_some_and(|name| name == key))
                .map(|(_, value)| value)
        };
        let (Some(Value::String(type_name)), Some(&Value::Boolean(is_fortran)), Some(shape)) =
            (value("descr"), value("fortran_order"), value("shape").and_then(read_shape))
        else {
            refuse!("its header is damaged");
        };
        let (scalar, is_swapped) = read_type(type_name)?;

        let start = (head.len() - rest.len()) as u64 + u64::from(length);
        let needed = shape.iter().try_fold(scalar.bytes() as u64, |bytes, &n| bytes.checked_mul(n));
        if needed.is_none_or(|needed| needed > content.length - start) {
            refuse!(
                "the file is truncated: it has {} bytes of numbers, too few for {} of {scalar}",
                content.length - start,
                tuple(&shape)
            );
        }
        let is_fortran = is_fortran && shape.iter().filter(|&&length| length > 1).count() > 1;
        Ok(Self { scalar, shape, is_swapped, is_fortran, start })
    }
}

/// Parses the header's Python dictionary.
///
/// `npyz` is not used for the whole header: it allocates whatever length a file states, and overflows on a huge shape.
fn parse_table(text: &[u8]) -> Result<Vec<(Value, Value)>> {
    // Python 2 wrote an L after a long number.
    let text = String::from_utf8_lossy(text).replace("L,", ",").replace("L)", ")");
    if text.contains('[') {
        refuse!("it holds records; save each field as an array of its own");
    }
    // The parser recurses, and its time doubles with each level. A plain array has one dictionary and one tuple.
    let is_flat = text.matches(['{', '(']).count() <= 2 && text.trim().len() <= MAX_TABLE_BYTES;
    match is_flat.then(|| text.trim().parse()) {
        Some(Ok(Value::Dict(table))) => Ok(table),
        _ => refuse!("its header is damaged"),
    }
}

fn read_shape(value: &Value) -> Option<Vec<u64>> {
    let lengths = value.as_tuple().filter(|lengths| lengths.len() <= MAX_DIMENSIONS)?;
    lengths.iter().map(|length| length.as_integer()?.try_into().ok()).collect()
}

/// The type of the numbers, and whether they are big-endian.
fn read_type(name: &str) -> Result<(Scalar, bool)> {
    let wanted = name.trim_start_matches(['<', '>', '|', '=']).replace("b1", "u1");
    match Scalar::ALL.into_iter().find(|&scalar| code(scalar) == wanted) {
        Some(scalar) => Ok((scalar, name.starts_with('>') && scalar.bytes() > 1)),
        None => refuse!(
            "its type is {name:.20?}, and only integers, booleans, float32 and float64 are read; \
             convert it with astype"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(table: &str) -> Result<Header> {
        let length = (table.len() as u16).to_le_bytes();
        Header::read(&[MAGIC, &[1, 0], &length, table.as_bytes(), &[0; 48]].concat().into())
    }

    #[test]
    fn headers_are_read_as_any_writer_spells_them() {
        for table in [
            "{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), }    \n",
            "{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\">f8\"}",
        ] {
            let header = read(table).unwrap();
            assert_eq!((header.scalar, header.shape), (Scalar::F64, vec![2, 3]));
            assert!(header.is_swapped && header.is_fortran);
        }
    }

    #[test]
    fn a_hostile_header_is_refused_with_its_cause() {
        let with_shape =
            |shape: &str| format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}");
        for (table, cause) in [
            (with_shape(&"(".repeat(1000)), "damaged"),
            (with_shape(&format!("({}1,)", "-".repeat(1901))), "damaged"),
            (with_shape("(-1,)"), "damaged"),
            (with_shape("(4294967296, 4294967296)"), "truncated"),
            ("{'descr': [('x', '<f8')], 'fortran_order': False, 'shape': (1,)}".into(), "records"),
        ] {
            let message = read(&table).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
