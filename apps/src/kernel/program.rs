//! Writes the whole program: the helpers, the owner's constants and source, and the loop around it.

use std::collections::BTreeMap;

use idlegrid_common::spec::KernelSpec;
use idlegrid_common::{Gather, Reduce, Scalar};
use idlegrid_kernels::custom::{HELPERS, LOOP};
use serde_json::{Number, Value};

use super::body::Body;
use super::layout::{Layout, block_length};
use crate::{Result, refuse};

/// Which iterations a block has.
#[derive(Clone, Copy)]
pub(super) enum Numbering {
    /// Each follows the one before.
    Consecutive,
    /// Each starts at the iteration that the kernel's parameters list for it.
    Listed,
}

pub(super) fn write(
    spec: &KernelSpec,
    body: &Body,
    layout: &Layout,
    numbering: Numbering,
) -> Result<String> {
    let frame =
        Frame { before: "", after: LOOP, settings: settings(spec, body, layout, numbering) };
    frame.around(&body.text, &spec.params, body.doubles)
}

/// What idlegrid puts round an owner's source, besides the helpers that all have.
pub(super) struct Frame {
    pub before: &'static str,
    pub after: &'static str,
    /// Constants, each of whose names is to follow `IG_`.
    pub settings: Vec<(String, String)>,
}

impl Frame {
    pub fn around(
        self,
        source: &str,
        params: &BTreeMap<String, Value>,
        doubles: bool,
    ) -> Result<String> {
        let constants = params.iter().map(|(name, value)| {
            constant(name, value, doubles).map_err(|error| error.within(format!("params.{name}")))
        });
        let constants: String = constants.collect::<Result<_>>()?;
        let Self { before, after, settings } = self;
        let settings: String =
            settings.iter().map(|(name, value)| format!("#define IG_{name} {value}\n")).collect();
        let doubles = if doubles { "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" } else { "" };
        Ok(format!(
            "{doubles}#line 1 \"idlegrid's settings\"\n{settings}#line 1 \"idlegrid's helpers\"\n{HELPERS}{before}#line 1 \"params\"\n{constants}\
             {source}#line 1 \"idlegrid's loop around iteration()\"\n{after}"
        ))
    }
}

/// What the helpers and the loop are told.
fn settings(
    spec: &KernelSpec,
    body: &Body,
    layout: &Layout,
    numbering: Numbering,
) -> Vec<(String, String)> {
    let (shape, out) = (layout.shape, spec.output.scalar);
    let block = block_length(shape, layout.run);
    let mut settings = Vec::new();
    let mut arguments = format!("(__global {} *)ig_out", body.out_element);
    // The kernel takes whole inputs first, and the owner's function takes them as they are listed.
    let (mut whole, mut sliced, mut part_words) = (String::new(), String::new(), 2);
    for (index, argument) in body.arguments.iter().enumerate() {
        let (scalar, length) = (argument.array.header.scalar, argument.visible());
        let parameter = format!(", __global const {} *restrict ig_input{index}", scalar.c_name());
        let mut place = format!("ig_input{index}");
        if argument.is_sliced {
            let slot = format!("ig_parts[{part_words}] * IG_GROUP * IG_BLOCK");
            place += &format!(" + ({slot} + ig_in_slice) * {length}UL");
            (sliced, part_words) = (sliced + &parameter, part_words + 1);
        } else {
            whole += &parameter;
        }
        arguments += &format!(", (__global const {} *)({place})", argument.element);
        settings.push((format!("LENGTH_{index}"), format!("{length}L")));
    }
    let (neutral, reduced) = match shape.gather {
        Gather::Reduce(reduce) => reduction(reduce, out),
        _ => ("0".into(), ""),
    };
    let start = match numbering {
        Numbering::Consecutive => "(ig_block * IG_BLOCK)",
        Numbering::Listed => "ig_params[ig_block]",
    };
    let long = |number: u64| format!("{number}UL");
    let named = [
        ("ITERATIONS", long(spec.iterations)),
        ("SEED", long(spec.seed)),
        ("COUNT", shape.values.to_string()),
        ("DOUBLES", u8::from(body.doubles).to_string()),
        ("OUT", out.c_name().into()),
        ("TOTAL", shape.scalar.c_name().into()),
        ("RUN", long(layout.run)),
        ("ITEMS", long(shape.items.into())),
        ("BLOCK", long(block)),
        ("GROUP", long(layout.group)),
        ("BLOCK_START", start.into()),
        ("PART_WORDS", part_words.to_string()),
        ("INPUTS", whole + &sliced),
        ("ARGUMENTS", arguments),
        ("NEUTRAL", neutral),
        ("REDUCED", reduced.into()),
    ];
    settings.extend(named.map(|(name, value)| (name.to_owned(), value)));
    settings
}

/// The number that changes nothing, and how `ig_a` and `ig_b` become one.
pub(super) fn reduction(reduce: Reduce, scalar: Scalar) -> (String, &'static str) {
    let name = scalar.c_name().to_uppercase().replace("SHORT", "SHRT");
    let (lowest, highest) = match scalar.widest() {
        Scalar::F64 => ("(-INFINITY)".to_owned(), "INFINITY".to_owned()),
        Scalar::I64 => (format!("{name}_MIN"), format!("{name}_MAX")),
        _ => ("0".to_owned(), format!("{name}_MAX")),
    };
    match reduce {
        Reduce::Sum if scalar.is_float() => ("0".into(), "(ig_a + ig_b)"),
        // Unsigned, so that an overflow wraps.
        Reduce::Sum => ("0".into(), "((ulong)ig_a + (ulong)ig_b)"),
        Reduce::Min => (highest, "(ig_b < ig_a || ig_b != ig_b ? ig_b : ig_a)"),
        Reduce::Max => (lowest, "(ig_b > ig_a || ig_b != ig_b ? ig_b : ig_a)"),
    }
}

fn constant(name: &str, value: &Value, doubles: bool) -> Result<String> {
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || name.to_ascii_lowercase().starts_with("ig_") {
        refuse!("a constant's name has letters, digits and _, and starts with no digit and no ig_");
    }
    let literal = |value: &Value| match value {
        Value::Bool(truth) => Some(u8::from(*truth).to_string()),
        Value::Number(value) => Some(number(value, doubles)),
        _ => None,
    };
    let text = match value {
        Value::Array(list) => (list.iter().map(literal).collect::<Option<Vec<_>>>())
            .map(|list| format!("{{{}}}", list.join(", "))),
        single => literal(single),
    };
    let Some(text) = text else {
        refuse!("a constant is a finite number, true, false, or a list of those");
    };
    Ok(format!("#define {name} {text}\n"))
}

/// A fraction is a float unless the kernel has doubles anyway: it must not slow a GPU thirtyfold.
fn number(number: &Number, doubles: bool) -> String {
    let text = match (number.as_i64(), number.as_u64(), number.as_f64().unwrap_or_default()) {
        (Some(i64::MIN), ..) => "LONG_MIN".to_owned(),
        (Some(whole), ..) => whole.to_string(),
        (_, Some(whole), _) => format!("{whole}UL"),
        (.., fraction) => format!("{fraction:?}{}", if doubles { "" } else { "f" }),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}
