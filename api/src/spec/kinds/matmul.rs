//! `kind = "matmul"`: the product of two matrices.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Format;
use crate::spec::{ARRAY_FORMATS, Flow, KindSpec, NamedFile, SpecError};

/// The product of two matrices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MatmulSpec {
    /// The name of the uploaded `.npy` or CSV file on the left.
    pub a: String,
    /// The name of the file on the right.
    pub b: String,
}

impl KindSpec for MatmulSpec {
    fn check(&self) -> Result<(), SpecError> {
        Ok(())
    }

    fn title(&self) -> String {
        format!("{} times {}", self.a, self.b)
    }

    fn public_label(&self) -> String {
        "a matrix product".into()
    }

    fn runs_owners_code(&self) -> bool {
        false
    }

    fn flow(&self) -> Flow {
        Flow::Loop
    }

    fn files(&mut self) -> Vec<NamedFile<'_>> {
        vec![NamedFile::Data(&mut self.a), NamedFile::Data(&mut self.b)]
    }

    fn formats(&self) -> &'static [Format] {
        ARRAY_FORMATS
    }
}
