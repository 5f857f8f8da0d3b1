//! Writes the whole program: the helpers, the owner's constants and source, and the loop around it.

use std::collections::BTreeMap;

use idlegrid_api::spec::KernelSpec;
use idlegrid_common::{Gather, Reduce, Scalar};
use idlegrid_files::{Result, refuse};
use idlegrid_kernels::custom::{HELPERS, LOOP};
use serde_json::{Number, Value};

use super::body::{Argument, Body};
use super::layout::{Layout, block_length, halves};

/// The program of a whole job.
pub(crate) fn for_job(spec: &KernelSpec, body: &Body, layout: &Layout) -> Result<String> {
    let shape = layout.shape;
    let (neutral, reduced) = match shape.gather {
        Gather::Reduce(reduce) => reduction(reduce, spec.output.scalar),
        _ => ("0".into(), ""),
    };
    let long = |number: u64| format!("{number}UL");
    let settings = vec![
        ("TOTAL", shape.scalar.c_name().into()),
        ("HALVES", halves(spec).to_string()),
        ("RUN", long(layout.run)),
        ("ITEMS", long(shape.items.into())),
        ("BLOCK", long(block_length(shape, layout.run))),
        ("GROUP", long(layout.group)),
        ("NEUTRAL", neutral),
        ("REDUCED", reduced.into()),
    ];
    // The slots of a part's slices are its third word and those after.
    let mut word = 1;
    let offset = |argument: &Argument| {
        word += usize::from(argument.is_sliced);
        match argument.is_sliced {
            true => format!(
                "(ig_parts[{word}] * IG_GROUP * IG_BLOCK + ig_in_slice) * {}UL",
                argument.visible()
            ),
            false => "0".into(),
        }
    };
    write(spec, body, LOOP, settings, &body.arguments.iter().map(offset).collect::<Vec<_>>())
}

/// The owner's source within the kernel `after`, which needs these `settings`. `offsets` are expressions for
/// where in each input an iteration's numbers start.
pub(crate) fn write(
    spec: &KernelSpec,
    body: &Body,
    after: &'static str,
    mut settings: Vec<(&str, String)>,
    offsets: &[String],
) -> Result<String> {
    let mut arguments = format!("(__global {} *)ig_out", body.out_element);
    // The kernel takes whole inputs first, and the owner's function takes them as they are listed.
    let mut whole = String::new();
    let mut sliced = String::new();
    let mut lengths = Vec::new();
    for (index, (argument, offset)) in body.arguments.iter().zip(offsets).enumerate() {
        let scalar = argument.array.header.scalar.c_name();
        let list = if argument.is_sliced { &mut sliced } else { &mut whole };
        *list += &format!(", __global const {scalar} *restrict ig_input{index}");
        arguments +=
            &format!(", (__global const {} *)(ig_input{index} + {offset})", argument.element);
        lengths.push((format!("LENGTH_{index}"), format!("{}L", argument.visible())));
    }
    let slots = body.arguments.iter().filter(|argument| argument.is_sliced).count();
    settings.extend([
        ("ITERATIONS", format!("{}UL", spec.iterations)),
        ("SEED", format!("{}UL", spec.seed)),
        ("COUNT", spec.output.count.to_string()),
        ("DOUBLES", u8::from(body.doubles).to_string()),
        ("OUT", spec.output.scalar.c_name().into()),
        ("PART_WORDS", (2 + slots).to_string()),
        ("INPUTS", whole + &sliced),
        ("ARGUMENTS", arguments),
    ]);
    let settings =
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(lengths).collect();
    Frame { before: "", after, settings, wraps: spec.wrap }.around(
        &body.text,
        &spec.params,
        body.doubles,
    )
}

/// What idlegrid puts around an owner's source, besides the helpers that all have.
pub(crate) struct Frame {
    pub before: &'static str,
    pub after: &'static str,
    /// Constants, each of whose names is to follow `IG_`.
    pub settings: Vec<(String, String)>,
    /// Whether the owner has said that integers may overflow.
    pub wraps: bool,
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
        let Self { before, after, settings, wraps } = self;
        // Whole constants are `int`s, whose product may not be one.
        let strict =
            if wraps { "" } else { "#pragma clang diagnostic error \"-Winteger-overflow\"\n" };
        let settings: String =
            settings.iter().map(|(name, value)| format!("#define IG_{name} {value}\n")).collect();
        let doubles = if doubles { "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" } else { "" };
        Ok(format!(
            "{doubles}{strict}#line 1 \"idlegrid's settings\"\n{settings}#line 1 \"idlegrid's helpers\"\n{HELPERS}{before}#line 1 \"params\"\n{constants}\
             {source}#line 1 \"idlegrid's loop around iteration()\"\n{after}"
        ))
    }
}

/// The reduction's identity element, and the expression that combines `ig_a` and `ig_b`.
pub(crate) fn reduction(reduce: Reduce, scalar: Scalar) -> (String, &'static str) {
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

/// Writes a constant. A fraction is a `float` unless the kernel uses doubles anyway, which can slow a GPU thirtyfold.
fn number(number: &Number, doubles: bool) -> String {
    let text = match (number.as_i64(), number.as_u64(), number.as_f64().unwrap_or_default()) {
        (Some(i64::MIN), ..) => "LONG_MIN".to_owned(),
        (Some(whole), ..) => whole.to_string(),
        (_, Some(whole), _) => format!("{whole}UL"),
        (.., fraction) => format!("{fraction:?}{}", if doubles { "" } else { "f" }),
    };
    if text.starts_with('-') { format!("({text})") } else { text }
}
