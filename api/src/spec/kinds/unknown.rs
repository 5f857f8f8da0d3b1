//! A spec that this release cannot read, so that one such job does not break a client's list.

use idlegrid_common::protocol::plain_text;
use serde_json::Value;

use crate::Format;
use crate::spec::{Flow, KindSpec, NamedFile, SpecError};

/// A spec of a kind, or with keys, that a later release has added. It is kept as it came.
#[derive(Clone, Debug, PartialEq)]
pub struct UnknownSpec(pub(crate) Value);

impl UnknownSpec {
    pub(super) fn kind(&self) -> String {
        plain_text(self.0["kind"].as_str().unwrap_or("unknown"), 64)
    }
}

impl KindSpec for UnknownSpec {
    fn check(&self) -> Result<(), SpecError> {
        Err(SpecError(format!(
            "this release cannot read the job's spec, of the kind {:?}; upgrade idlegrid",
            self.kind()
        )))
    }

    fn title(&self) -> String {
        self.kind()
    }

    fn public_label(&self) -> String {
        self.kind()
    }

    fn runs_owners_code(&self) -> bool {
        true
    }

    fn flow(&self) -> Flow {
        Flow::Loop
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        Vec::new()
    }

    fn formats(&self) -> &'static [Format] {
        &[]
    }
}
