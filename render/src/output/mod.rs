//! Turns the results of a render's blocks into PNG and EXR files.

mod display;
mod layout;
mod picture;

pub use self::display::{Display, unpremultiply};
pub use self::layout::{BlockPlace, Layout};
pub use self::picture::{Picture, png_writer};
