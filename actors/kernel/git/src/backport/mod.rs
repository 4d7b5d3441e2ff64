//! Backports upstream commits, together with the commits that they need.

mod draft;
mod for_repair;
mod picker;
mod series;
mod template;

pub use for_repair::{BackportOptions, Series};
pub use picker::Applies;
pub(crate) use picker::Picker;
pub use series::{Backported, Backports, SeriesOptions};
pub use template::MessageTemplate;
