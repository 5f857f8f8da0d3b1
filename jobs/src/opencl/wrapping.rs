//! What owners' stepped and spawning kernels have in common: three parameters of their own, and whole inputs.

use std::collections::BTreeMap;

use idlegrid_api::spec::InputSpec;
use idlegrid_common::Scalar;
use idlegrid_files::{Result, refuse};
use serde_json::Value;

use super::body::Source;
use super::program::Frame;
use crate::array::ArrayReader;
use crate::kind::Plan;

const OWN_PARAMETERS: usize = 3;

/// The keys of a job that say what its kernel is.
pub(crate) struct Recipe<'a> {
    pub name: &'a str,
    pub params: &'a BTreeMap<String, Value>,
    pub inputs: &'a [InputSpec],
    pub seed: u64,
    pub time_limit: u32,
    pub wraps: bool,
}

/// What a kind puts around the owner's source.
pub(crate) struct Wrapping {
    /// What goes before the source, and after it.
    pub frame: [&'static str; 2],
    pub settings: Vec<(&'static str, String)>,
    /// The function's own parameters, as they should be declared, and the types that the job gives the
    /// numbers of any of them.
    pub declaration: String,
    pub types: [Option<Scalar>; OWN_PARAMETERS],
    /// The arguments that go before the inputs, unless the frame has them itself.
    pub arguments: String,
}

impl Recipe<'_> {
    /// Gives a plan its program and its inputs.
    pub fn complete(
        &self,
        plan: Plan,
        source: &Source,
        wrapping: Wrapping,
        reader: &ArrayReader,
    ) -> Result<Plan> {
        let Wrapping { frame: [before, after], settings, declaration, types, mut arguments } =
            wrapping;
        let open = |(place, input)| source.argument(reader, input, place, Scalar::F32);
        let inputs: Vec<_> =
            (OWN_PARAMETERS..).zip(self.inputs).map(open).collect::<Result<_>>()?;
        let mut parameters = String::new();
        let mut wanted = declaration;
        let mut settings: Vec<_> =
            settings.into_iter().map(|(key, text)| (key.to_owned(), text)).collect();
        for (index, input) in inputs.iter().enumerate() {
            let scalar = input.array.header.scalar.c_name();
            parameters += &format!(", __global const {scalar} *restrict ig_input{index}");
            arguments += &format!(", (__global const {} *)ig_input{index}", input.element);
            wanted += &format!(", __global const {scalar} *input{}", index + 1);
            settings.push((format!("LENGTH_{index}"), format!("{}L", input.visible())));
        }
        let given =
            types.into_iter().chain(inputs.iter().map(|input| Some(input.array.header.scalar)));
        let differs = |(place, given): (usize, Option<Scalar>)| {
            source.scalar(place).zip(given).is_some_and(|(declared, given)| declared != given)
        };
        let count = source.parameters.as_ref().map(Vec::len);
        if source.is_absent
            || count.is_some_and(|count| count != OWN_PARAMETERS + inputs.len())
            || given.enumerate().any(differs)
        {
            refuse!("{}: this job needs the function `void iteration({wanted})`", self.name);
        }

        let doubles = source.has_doubles(&inputs, &Vec::from_iter(types.into_iter().flatten()));
        let named = [
            ("SEED", format!("{}UL", self.seed)),
            ("DOUBLES", u8::from(doubles).to_string()),
            ("INPUTS", parameters),
            ("ARGUMENTS", arguments),
        ];
        settings.extend(named.map(|(key, text)| (key.to_owned(), text)));
        let program = Frame { before, after, settings, wraps: self.wraps }.around(
            &source.text,
            self.params,
            doubles,
        )?;
        let mut files = vec![program.into_bytes().into()];
        for input in inputs {
            files.push(input.array.bare(reader.drafts)?);
        }
        Ok(Plan { inputs: files, doubles, time_limit: Some(self.time_limit), ..plan })
    }
}
