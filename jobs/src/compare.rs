//! Whether two results for a block are the same work, which each kind decides for itself.

use std::io;

use idlegrid_common::Likeness;

use crate::kind::{Prepared, Results};
use crate::kinds::kind_of;

impl Prepared {
    /// Compares two results for the block at `position`, which must have the right size.
    /// `is_same_class` says whether the two devices round alike.
    pub fn likeness(
        &self,
        position: u64,
        [a, b]: [&[u8]; 2],
        is_same_class: bool,
    ) -> io::Result<Likeness> {
        if a == b {
            return Ok(Likeness::Same);
        }
        let results = Results { position, a, b, is_same_class };
        let is_close = kind_of(&self.spec.kind).results_agree(self, results)?;
        Ok(match is_close {
            true => Likeness::Close,
            false if self.work.needs.custom && !is_same_class => Likeness::Apart,
            false => Likeness::Different,
        })
    }
}
