//! How two results for one block compare.

/// How alike two results for one block are, as their job's kind judges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// They have the same bits.
    Same,
    /// They differ by no more than other hardware's rounding.
    Close,
    /// They differ by more, but unlike devices may do that: in an owner's kernel, or in a tile where
    /// rounding decides which face a ray hits.
    Apart,
    /// At least one is wrong.
    Different,
}

impl Likeness {
    /// Whether each confirms the other.
    pub fn agrees(self) -> bool {
        matches!(self, Self::Same | Self::Close)
    }
}
