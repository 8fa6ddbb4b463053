//! A session's provider: it claims the parts of each graph that irpass runs, and compiles them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use st_zrt_sys::ep_vtables::{EpVTable, NodeComputeInfoVTable};
use st_zrt_sys::{EpGraphSupportInfoHandle, EpHandle, GraphHandle, LoggingLevel, NodeHandle, StatusPtr};

use crate::irpass::{Executable, Module, Split, logging};
use crate::kernel::Kernel;
use crate::options::Options;
use crate::ort::{API_VERSION, Graph, Logger, Node, api, slice};
use crate::status::{Error, Result, check, guard};
use crate::{factory, model};

/// `OrtNodeFusionOptions`, which the crate has only as an opaque type.
#[repr(C)]
struct FusionOptions {
    version: u32,
    drops_constants: bool,
}

#[repr(C)]
pub struct Provider {
    table: EpVTable,
    options: Options,
    logger: Logger,
    /// The parts of the last graph, by the least id of their nodes. ONNX Runtime compiles them before it shows the next.
    claimed: Mutex<HashMap<usize, Module>>,
    /// Each part has its number as its seed, or two would draw the same numbers.
    compiled: AtomicU64,
}

fn least_id(nodes: &[Node]) -> Result<usize> {
    nodes.iter().try_fold(usize::MAX, |least, node| Ok(least.min(node.id()?)))
}

impl Provider {
    pub fn new(options: Options, logger: Logger) -> Self {
        let table = EpVTable {
            ort_version_supported: API_VERSION,
            GetName: Some(factory::name),
            GetCapability: Some(get_capability),
            Compile: Some(compile),
            ReleaseNodeComputeInfos: Some(release_kernels),
            // SAFETY: the other fields are optional functions.
            ..unsafe { std::mem::zeroed() }
        };
        Self { table, options, logger, claimed: Mutex::default(), compiled: 0.into() }
    }

    fn claimed(&self) -> MutexGuard<'_, HashMap<usize, Module>> {
        self.claimed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The nodes of each part.
    fn claim<'a>(&self, graph: Graph<'a>) -> Result<Vec<Vec<Node<'a>>>> {
        self.claimed().clear();
        let (nodes, parent) = (graph.nodes()?, graph.parent()?.map(Node::operator).transpose()?);
        let parent = parent.map(|operator| operator.to_bytes());
        let model = model::write(graph, &nodes, matches!(parent, Some(b"Loop" | b"Scan")))?;
        let split = Split::new(&model.bytes, &model.constants)?;
        // Subgraphs are shown first, and a node can no longer be claimed whole once anything inside it is.
        let may_go_whole = matches!(parent, Some(b"If" | b"Loop" | b"Scan" | b"SequenceMap"));
        if may_go_whole && split.left().all(|(_, lacks_operator)| !lacks_operator) {
            return Ok(Vec::new());
        }
        for (reason, _) in split.left() {
            self.logger.log(LoggingLevel::Info, &format!("leaves {}", reason.to_string_lossy()));
        }
        let mut parts = Vec::new();
        for (index, positions) in split.parts().enumerate() {
            let part = Vec::from_iter(positions.iter().map(|&position| nodes[position]));
            self.claimed().insert(least_id(&part)?, split.module(index)?);
            parts.push(part);
        }
        let (count, all) = (parts.iter().map(Vec::len).sum::<usize>(), nodes.len());
        self.logger.log(LoggingLevel::Info, &format!("claims {count} of {all} nodes, in {} part(s)", parts.len()));
        Ok(parts)
    }

    fn compile(&self, graph: Graph, fused: Node) -> Result<Kernel> {
        let module = self.claimed().remove(&least_id(&graph.nodes()?)?);
        let module = module.ok_or_else(|| Error::failure("it is asked to compile nodes that it has not claimed"))?;
        let seed = self.compiled.fetch_add(1, Ordering::Relaxed);
        Kernel::new(Executable::new(self.options.transform(module)?, self.options.threads, seed)?, fused)
    }
}

unsafe extern "C" fn get_capability(
    provider: *mut EpHandle,
    graph: *const GraphHandle,
    support: *mut EpGraphSupportInfoHandle,
) -> StatusPtr {
    guard(|| {
        let provider = &*provider.cast::<Provider>();
        let fuse = (*api().get_ep_api()()).EpGraphSupportInfo_AddNodesToFuse;
        let fuse = fuse.ok_or_else(|| Error::failure("this ONNX Runtime fuses no nodes"))?;
        // The modules have their own copies, so ONNX Runtime may free its weights.
        let options = FusionOptions { version: API_VERSION, drops_constants: true };
        for nodes in logging(provider.logger, || provider.claim(Graph::new(graph)))? {
            check(fuse(support, nodes.as_ptr().cast(), nodes.len(), (&raw const options).cast()))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    provider: *mut EpHandle,
    graphs: *const *const GraphHandle,
    fused: *const *const NodeHandle,
    count: usize,
    kernels: *mut *mut NodeComputeInfoVTable,
    _context_nodes: *mut *mut NodeHandle,
) -> StatusPtr {
    guard(|| {
        let provider = &*provider.cast::<Provider>();
        for (index, (&graph, &fused)) in slice(graphs, count).iter().zip(slice(fused, count)).enumerate() {
            let kernel = logging(provider.logger, || provider.compile(Graph::new(graph), Node::new(fused)))?;
            kernels.add(index).write(Box::into_raw(Box::new(kernel)).cast());
        }
        Ok(())
    })
}

unsafe extern "C" fn release_kernels(_: *mut EpHandle, kernels: *mut *mut NodeComputeInfoVTable, count: usize) {
    for kernel in slice(kernels, count).iter().filter(|kernel| !kernel.is_null()) {
        drop(Box::from_raw(kernel.cast::<Kernel>()));
    }
}
