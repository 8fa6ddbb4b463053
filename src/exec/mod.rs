//! The two ways to run a program: the reference evaluator, and the tuned executor.
//!
//! The executor compiles a module for a small `machine`. Each of its straight-line blocks is traced into a `graph` by
//! `lower`, made into `step`s that call a `kernel`, and bound to the sizes of a run as a `plan`.

mod admission;
mod appends;
mod cache;
mod executable;
mod graph;
mod inspect;
mod kernel;
mod keys;
mod layout;
mod listing;
mod loaders;
mod lower;
mod machine;
mod options;
mod overlap;
mod plan;
mod prepare;
mod profile;
pub mod reference;
mod step;
mod straight;
mod value;
mod workspace;

pub use cache::Cache;
pub use executable::{Allocate, Executable};
pub use inspect::{listing, peak_bytes, portable_peak_bytes};
pub use kernel::HostKernel;
pub use keys::RunKeys;
pub use listing::{Listing, Place, as_written};
pub use loaders::{Loader, has_loader, register_loader};
pub use machine::check_kernel_names;
pub use options::{Backend, Options, Report, RunOptions};
pub use profile::{Profile, ProfileRow};
pub use straight::store;
