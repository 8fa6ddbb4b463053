//! Matching, rewriting and partitioning. `docs/patterns.md` describes the language.
//!
//! A [`Pattern`] is a tree that text or constructors build. The matcher gives its matches at one node, one after
//! another; [`find`], [`rewrite`], [`partition`] and [`offload`] drive it over a module.

mod annotations;
mod explain;
mod find;
mod fused;
mod matched;
mod matcher;
mod offload;
mod outline;
mod parse;
mod partition;
mod print;
mod purity;
mod reach;
mod rewrite;
mod rules;
mod schedule;
mod selection;
mod sizes;
mod template;
mod tree;
mod users;
mod values;

pub use annotations::{Support, annotate_target, merge_compiler_regions, partition_graph};
pub use explain::explain;
pub use find::{Found, Search, find, match_at};
pub use matched::{Match, Value};
pub use offload::{Extent, OffloadPolicy, offload, split_matches, warn_of_staying};
pub use outline::{Group, outline};
pub use partition::{PartitionOptions, partition};
pub use rewrite::{RewriteOptions, rewrite};
pub use rules::{Rule, RuleMode, RuleSet, Setting};
pub use selection::Escape;
pub use sizes::SizePattern;
pub use tree::{AttrPatterns, CallPattern, Candidate, Dominates, Form, List, Pattern, Predicate, Root};
pub use users::{Frontier, User, Users};
pub use values::{DimPattern, Part, TypePattern, ValuePattern};
