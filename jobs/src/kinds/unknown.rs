//! A spec that only a later release can read. A server never stores one, and nothing can be done with it.

use std::io;
use std::path::Path;

use idlegrid_api::spec::UnknownSpec;
use idlegrid_common::{BlockRange, Work};
use idlegrid_files::{Result, refuse};

use crate::array::ArrayReader;
use crate::kind::{Assembler, Kind, Planned, Prepared, Results};

const UNKNOWN: &str = "this release does not know the kind of this job";

impl Kind for UnknownSpec {
    fn plan(&mut self, _reader: &ArrayReader) -> Result<Planned> {
        refuse!("{UNKNOWN}")
    }

    fn operations(&self, _job: &Prepared) -> f64 {
        0.0
    }

    fn results_agree(&self, _job: &Prepared, _results: Results) -> io::Result<bool> {
        Ok(false)
    }

    fn server_can_compute(&self) -> bool {
        false
    }

    fn assembler(
        &self,
        _work: &Work,
        _blocks: BlockRange,
        _drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        refuse!("{UNKNOWN}")
    }
}
