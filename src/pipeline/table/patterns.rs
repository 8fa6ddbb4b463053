//! The options of the passes that apply a set of rules.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{PoisonError, RwLock};

use once_cell::sync::Lazy;

use crate::ir::{AttrKind, AttrSpec, Module};
use crate::ops;
use crate::pattern::{self, Escape, OffloadPolicy, PartitionOptions, RewriteOptions, RuleSet, Support};
use crate::pipeline::{Pass, PassRun};
use crate::support::{Result, bail, did_you_mean, error};

const FILE: AttrSpec = AttrSpec::optional("file", AttrKind::Str);
const TEXT: AttrSpec = AttrSpec::optional("text", AttrKind::Str);
const RULES: AttrSpec = AttrSpec::optional("rules", AttrKind::Str);
const ACROSS_FUSED: AttrSpec = AttrSpec::bool("across-fused", false);
const ESCAPE: AttrSpec = AttrSpec::choice("escape", &["stop", "result", "duplicate"]);

pub const REWRITE: Pass = Pass::new("rewrite", rewrite)
    .summary("Applies the rules of a `file`, a `text` or a registered set of `rules` until none changes anything.")
    .options(&[FILE, TEXT, RULES, AttrSpec::bool("once", false), ACROSS_FUSED, AttrSpec::bool("retype", false)]);

pub const PARTITION: Pass = Pass::new("partition", partition)
    .summary("Moves each match of the patterns into a local `Composite` function.")
    .options(&[FILE, TEXT, RULES, ESCAPE, ACROSS_FUSED]);

pub const OFFLOAD: Pass = Pass::new("offload", offload)
    .summary("Partitions, and makes the largest regions of matches that form no cycle into `Compiler` globals.")
    .options(&[
        AttrSpec::required("target", AttrKind::Str),
        FILE,
        TEXT,
        RULES,
        ESCAPE,
        AttrSpec::optional("max-operators", AttrKind::Int),
        AttrSpec::optional("max-inputs", AttrKind::Int),
        AttrSpec::optional("max-bytes", AttrKind::Int),
        AttrSpec::optional("min-operators", AttrKind::Int),
        AttrSpec::bool("report", false),
    ]);

pub const SPLIT_MATCHES: Pass = Pass::new("split-matches", |module, call| {
    let axes = call.get("axes").as_ints();
    pattern::split_matches(module, &rules(call)?, super::required(call, "max-bytes")?, axes.as_deref(), call.cancel)
})
.summary("Splits each match of the patterns into tiles whose inputs, constants and result fit in `max-bytes`.")
.options(&[
    AttrSpec::required("max-bytes", AttrKind::Int),
    FILE,
    TEXT,
    RULES,
    AttrSpec::optional("axes", AttrKind::Ints),
]);

pub const ANNOTATE_TARGET: Pass = Pass::new("annotate-target", annotate_target)
    .summary("Marks as regions of `target` the calls of `ops`, and the matches of its patterns or its `Composite` functions.")
    .options(&[AttrSpec::required("target", AttrKind::Str), AttrSpec::optional("ops", AttrKind::Strs), FILE, TEXT, RULES]);

pub const MERGE_COMPILER_REGIONS: Pass =
    Pass::new("merge-compiler-regions", |module, _| pattern::merge_compiler_regions(module))
        .summary("Merges marked regions of one compiler into the largest that form no cycle.");

pub const PARTITION_GRAPH: Pass = Pass::new("partition-graph", |module, _| pattern::partition_graph(module))
    .summary("Makes each region between annotation.compiler_begin and compiler_end a `Compiler` global.");

/// The sets that pipelines name as `rules=NAME`.
static REGISTERED: Lazy<RwLock<BTreeMap<String, RuleSet>>> = Lazy::new(RwLock::default);

/// Gives a set of rules a name, or with `None` takes the name away.
pub fn register_rules(name: &str, rules: Option<RuleSet>) {
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    let replaced = match rules {
        Some(rules) => registered.insert(name.into(), rules),
        None => registered.remove(name),
    };
    // The host's destructors run with no lock held.
    drop(registered);
    drop(replaced);
}

fn rules(call: &PassRun) -> Result<RuleSet> {
    match ["file", "text", "rules"].map(|option| call.get(option).as_str()) {
        [Some(file), None, None] => RuleSet::read(Path::new(file)),
        [None, Some(text), None] => RuleSet::parse(text, "<rules>"),
        [None, None, Some(name)] => {
            let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
            let hint = || did_you_mean(name, registered.keys());
            registered
                .get(name)
                .cloned()
                .ok_or_else(|| error!(Argument, "no rules are registered as `{name}`{}", hint()))
        }
        _ => bail!(Argument, "give one of the options `file`, `text` and `rules`"),
    }
}

fn escape(call: &PassRun) -> Escape {
    match call.str("escape") {
        "result" => Escape::Result,
        "duplicate" => Escape::Duplicate,
        _ => Escape::Stop,
    }
}

fn rewrite(module: &Module, call: &PassRun) -> Result<Module> {
    let [once, retype, across_fused] = ["once", "retype", "across-fused"].map(|name| call.flag(name));
    let options =
        RewriteOptions { once, retype, across_fused, step: Some(&|rule| call.step(rule)), ..Default::default() };
    pattern::rewrite(module, &rules(call)?, &options, call.cancel)
}

fn partition(module: &Module, call: &PassRun) -> Result<Module> {
    let options = PartitionOptions { escape: escape(call), across_fused: call.flag("across-fused") };
    pattern::partition(module, &rules(call)?, &options, call.cancel)
}

fn annotate_target(module: &Module, call: &PassRun) -> Result<Module> {
    let (target, listed) = (call.str("target"), call.names("ops").unwrap_or_default());
    let ops = &listed.iter().map(|name| ops::lookup(name)).collect::<Result<Vec<_>>>()?;
    if ["file", "text", "rules"].iter().all(|option| call.get(option).is_none()) {
        // TVM names a back end's patterns as `dnnl.conv2d_relu`.
        let composite = &|name: &str| name.split_once('.').is_none_or(|(prefix, _)| prefix == target);
        return pattern::annotate_target(module, target, &Support { ops, composite });
    }
    let rules = rules(call)?;
    let partitioned = pattern::partition(module, &rules, &PartitionOptions::default(), call.cancel)?;
    let composite = &|name: &str| rules.patterns().iter().any(|(own, _)| &**own == name);
    pattern::annotate_target(&partitioned, target, &Support { ops, composite })
}

fn offload(module: &Module, call: &PassRun) -> Result<Module> {
    let options = PartitionOptions { escape: escape(call), across_fused: true };
    let policy = OffloadPolicy {
        max_operators: call.size("max-operators")?,
        max_inputs: call.size("max-inputs")?,
        max_bytes: call.size("max-bytes")?,
        min_operators: call.size("min-operators")?.unwrap_or(0),
        report: if call.flag("report") { Some(&pattern::warn_of_staying) } else { None },
        ..Default::default()
    };
    pattern::offload(module, call.str("target"), &rules(call)?, &options, &policy, call.cancel)
}
