//! An owner's files, read and checked against each other.

use std::collections::BTreeMap;

use idlegrid_api::spec::{InputSpec, KernelSpec};
use idlegrid_common::{ByteSize, MAX_SLICE_BYTES, Scalar};
use idlegrid_files::{Result, Upload, refuse};
use serde_json::Value;

use super::signature::{self, Parameter};
use super::source::Joined;
use crate::array::{Array, ArrayReader, npy, table};

/// An input, as `iteration` gets it.
pub(crate) struct Argument {
    pub array: Array,
    pub is_sliced: bool,
    /// What its parameter points to, such as `float4`; `void` for a struct.
    pub element: String,
}

impl Argument {
    /// How many numbers an iteration sees.
    pub fn visible(&self) -> u64 {
        if self.is_sliced { self.array.row_len() } else { self.array.len() }
    }
}

/// An owner's source, and what its `iteration` is declared to take.
pub(crate) struct Source {
    /// With its includes in place.
    pub text: String,
    /// `None` if only the compiler can tell.
    pub parameters: Option<Vec<Parameter>>,
    pub is_absent: bool,
    uses_doubles: bool,
}

impl Source {
    pub fn read(upload: &Upload, name: &str, params: &BTreeMap<String, Value>) -> Result<Self> {
        let Joined { text, code, .. } = Joined::new(upload, name, params)?;
        let tokens = signature::tokens(&code);
        if let Some(word) = signature::work_group_word(&tokens) {
            refuse!(
                "{name}: `{word}` has no meaning here. idlegrid calls `iteration` for each step of the loop, in any \
                 order and on any PC, and tells it which in its first parameter"
            );
        }
        let mut definitions = signature::definitions(&tokens);
        let is_absent = definitions.is_empty();
        // If there are several definitions, only the compiler knows which one is used.
        let parameters = definitions.pop().filter(|_| definitions.is_empty()).flatten();
        Ok(Self { text, parameters, is_absent, uses_doubles: signature::uses_doubles(&tokens) })
    }

    fn declared(&self, place: usize) -> Option<&Parameter> {
        self.parameters.as_ref()?.get(place)
    }

    /// The type of a parameter's numbers, if it is known.
    pub fn scalar(&self, place: usize) -> Option<Scalar> {
        Some(self.declared(place)?.numbers?.0)
    }

    /// What a parameter points to, if it is given such numbers.
    pub fn element(&self, place: usize, scalar: Scalar) -> String {
        match self.declared(place) {
            Some(Parameter { is_struct: true, .. }) => "void".to_owned(),
            Some(Parameter { numbers: Some((_, width @ 2..)), .. }) => {
                format!("{}{width}", scalar.c_name())
            }
            _ => scalar.c_name().to_owned(),
        }
    }

    /// Opens the input for a parameter. Text is read as that parameter's type, or else as `usual`.
    pub fn argument(
        &self,
        reader: &ArrayReader,
        input: &InputSpec,
        place: usize,
        usual: Scalar,
    ) -> Result<Argument> {
        let fields = self.declared(place).map_or(&[][..], |parameter| &parameter.fields);
        let text_as = self.scalar(place).or(fields.first().copied()).unwrap_or(usual);
        let array = reader.open_with(&input.file, text_as, &table::Options::of(input))?;
        check_fields(fields, array.header.scalar, array.is_text)
            .map_err(|error| error.within(&input.file))?;
        let element = self.element(place, array.header.scalar);
        Ok(Argument { array, is_sliced: input.slice, element })
    }

    /// Whether it needs doubles, with these inputs and these other types.
    pub fn has_doubles(&self, arguments: &[Argument], others: &[Scalar]) -> bool {
        let is_double = |argument: &Argument| argument.array.header.scalar == Scalar::F64;
        self.uses_doubles || others.contains(&Scalar::F64) || arguments.iter().any(is_double)
    }
}

pub(crate) struct Body {
    /// The source, with its includes in place.
    pub text: String,
    pub arguments: Vec<Argument>,
    /// The type that the parameter `out` points to.
    pub out_element: String,
    pub doubles: bool,
}

impl Body {
    /// Fills in `iterations` if the job leaves that to a sliced input.
    pub fn read(spec: &mut KernelSpec, reader: &ArrayReader) -> Result<Self> {
        let source = Source::read(reader.upload, &spec.source, &spec.params)?;
        let mut arguments = Vec::new();
        for (place, input) in (2..).zip(&spec.inputs) {
            let argument = source.argument(reader, input, place, spec.output.scalar)?;
            if input.slice {
                if spec.iterations == 0 {
                    spec.iterations = argument.array.rows();
                }
                check_rows(&argument.array, spec.iterations)
                    .map_err(|error| error.within(&input.file))?;
            }
            arguments.push(argument);
        }
        let doubles = source.has_doubles(&arguments, &[spec.output.scalar]);
        if let Some(out) = source.declared(1) {
            check_fields(&out.fields, spec.output.scalar, false)
                .map_err(|error| error.within("output.type"))?;
        }
        let out_element = source.element(1, spec.output.scalar);
        let body = Self { text: source.text, arguments, out_element, doubles };

        let mismatch = match source.parameters {
            _ if source.is_absent => Some("it defines no function `iteration`".to_owned()),
            Some(parameters) => body.mismatch(spec, &parameters),
            None => None,
        };
        if let Some(mismatch) = mismatch {
            refuse!(
                "{}: {mismatch}; this job needs the signature `{}`",
                spec.source,
                body.wanted(spec)
            );
        }
        Ok(body)
    }

    /// The bytes of all sliced inputs that one iteration reads.
    pub fn row_bytes(&self) -> u64 {
        let sliced = self.arguments.iter().filter(|argument| argument.is_sliced);
        sliced.map(|argument| argument.array.row_bytes()).sum()
    }

    fn wanted(&self, spec: &KernelSpec) -> String {
        let inputs = (1..).zip(&self.arguments).map(|(number, argument)| {
            format!(", __global const {} *input{number}", argument.array.header.scalar.c_name())
        });
        let out = spec.output.scalar.c_name();
        format!("void iteration(ulong i, __global {out} *out{})", inputs.collect::<String>())
    }

    fn mismatch(&self, spec: &KernelSpec, parameters: &[Parameter]) -> Option<String> {
        let inputs = self.arguments.len();
        if parameters.len() != 2 + inputs {
            return Some(format!(
                "`iteration` has {} parameters, and i, out and the job's {inputs} inputs make {}",
                parameters.len(),
                2 + inputs
            ));
        }
        let index = &parameters[0];
        let holds_any_index = index.numbers.is_none_or(|(scalar, width)| {
            let bits = 8 * scalar.bytes() - usize::from(scalar.widest() == Scalar::I64);
            width == 1 && !scalar.is_float() && u128::from(spec.iterations) <= 1 << bits
        });
        if index.is_pointer || !holds_any_index {
            return Some(format!(
                "the parameter `{}` cannot hold the iteration's number",
                index.text
            ));
        }
        let output = ("output.type", spec.output.scalar, u64::from(spec.output.count), false);
        let inputs = (spec.inputs.iter().zip(&self.arguments))
            .map(|(input, given)| (&*input.file, given.array.header.scalar, given.visible(), true));
        let mut pairs = parameters[1..].iter().zip([output].into_iter().chain(inputs));
        pairs.find_map(|(parameter, (what, given, count, is_input))| {
            let (scalar, width) = parameter.numbers?;
            let problem = if !parameter.is_pointer || !parameter.is_global {
                "must be a __global pointer".to_owned()
            } else if scalar != given {
                format!("is of {scalar}, but {what} is {given}")
            } else if parameter.is_const != is_input {
                format!("must {}be const", if is_input { "" } else { "not " })
            } else if width == 3 || !count.is_multiple_of(width) {
                format!("is of vectors, which {count} numbers do not fill")
            } else {
                return None;
            };
            Some(format!("the parameter `{}` {problem}", parameter.text))
        })
    }
}

/// Refuses numbers that a struct with these fields would misread. A struct of several types is given bytes, or
/// an array of one of them into which its owner has packed the others.
fn check_fields(fields: &[Scalar], given: Scalar, is_text: bool) -> Result<()> {
    let is_packed = !is_text && (given == Scalar::U8 || fields.contains(&given));
    match fields.iter().find(|&&field| field != given) {
        Some(other) if !is_packed => {
            refuse!(
                "it has {given}, and the struct that the kernel takes it for has a field of {other}"
            )
        }
        _ => Ok(()),
    }
}

fn check_rows(array: &Array, iterations: u64) -> Result<()> {
    if array.rows() != iterations {
        refuse!(
            "with `slice = true` it needs a row for each of the {iterations} iterations, but it has \
             {} rows: its shape is {}",
            array.rows(),
            npy::tuple(&array.header.shape)
        );
    }
    if array.row_bytes() > MAX_SLICE_BYTES {
        refuse!("a sliced row has at most {}", ByteSize(MAX_SLICE_BYTES));
    }
    Ok(())
}
