//! Functions from numbers to decisions, one folder for each of the scheduler's questions.

pub mod admit;
pub mod order;
pub mod pair;
pub mod place;
pub mod rebalance;
pub mod remedy;
mod skyline;
pub mod split;
mod table;
mod task;
pub mod timeshare;

pub use skyline::Skyline;
pub use table::Entry;
use table::methods;
pub use task::Task;
