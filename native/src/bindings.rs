//! What Python calls. Only this file knows of Python's objects.

use std::panic::{catch_unwind, AssertUnwindSafe};

use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyList};

use crate::car::{index_blocks, Blocks, Index};
use crate::cid::Cid;
use crate::export::Records;
use crate::frame::{read_commit_frame, Op};
use crate::tree::partial::has_prefix;
use crate::{json, proof};

/// Less input is done in some tens of microseconds, while getting the GIL back from a busy
/// thread takes milliseconds.
const RELEASE_GIL_BYTES: usize = 64 << 10;

type Answer<'py> = PyResult<Option<Bound<'py, PyAny>>>;

/// Do `work` on `size` bytes of input. A panic, which Rust reports on stderr, only declines.
fn attempt<T: Send>(py: Python, size: usize, work: impl FnOnce() -> Option<T> + Send) -> Option<T> {
    let guarded = || catch_unwind(AssertUnwindSafe(work)).ok().flatten();
    if size < RELEASE_GIL_BYTES {
        guarded()
    } else {
        py.detach(guarded)
    }
}

fn answer<'py>(py: Python<'py>, value: impl IntoPyObject<'py>) -> Answer<'py> {
    pyo3::IntoPyObjectExt::into_bound_py_any(value, py).map(Some)
}

fn as_cid(bytes: &[u8]) -> Option<&Cid> {
    bytes.try_into().ok()
}

fn as_nullable_cid(bytes: Option<&[u8]>) -> Option<Option<&Cid>> {
    bytes.map_or(Some(None), |bytes| as_cid(bytes).map(Some))
}

#[pyfunction]
fn record_json<'py>(py: Python<'py>, block: &[u8]) -> Option<Bound<'py, PyBytes>> {
    let mut out = Vec::with_capacity(2 * block.len().min(RELEASE_GIL_BYTES));
    attempt(py, block.len(), || json::write_record(block, &mut out))?;
    Some(PyBytes::new(py, &out))
}

#[pyfunction]
fn peek_commit<'a>(py: Python, raw: &'a [u8]) -> Option<(&'a str, u64, &'a str)> {
    attempt(py, 0, || read_commit_frame(raw)).map(|frame| (frame.did, frame.seq, frame.time))
}

#[pyfunction]
fn decode_commit<'py>(
    raw: &[u8],
    make_frame: &Bound<'py, PyAny>,
    make_op: &Bound<'py, PyAny>,
) -> Answer<'py> {
    let Some(frame) = attempt(make_frame.py(), 0, || read_commit_frame(raw)) else {
        return Ok(None);
    };
    let ops = frame.ops.iter().map(|op| make_op.call1((op.action, op.path, op.cid, op.prev)));
    let fields = (
        frame.did,
        frame.seq,
        frame.time,
        frame.rev,
        frame.since,
        frame.commit,
        frame.prev_data,
        frame.too_big,
        frame.blocks,
        ops.collect::<PyResult<Vec<_>>>()?,
    );
    make_frame.call1(fields).map(Some)
}

#[pyfunction]
fn open_car(py: Python, data: PyBackedBytes, start: usize) -> Option<Car> {
    let index = attempt(py, data.len(), || index_blocks(&data, start))?;
    Some(Car { data, index })
}

#[derive(FromPyObject)]
struct GivenOp {
    action: PyBackedStr,
    path: PyBackedStr,
    cid: Option<PyBackedBytes>,
    prev: Option<PyBackedBytes>,
}

impl GivenOp {
    fn as_op(&self) -> Option<Op<'_>> {
        let cid = as_nullable_cid(self.cid.as_deref())?;
        let prev = as_nullable_cid(self.prev.as_deref())?;
        Some(Op { action: &self.action, path: &self.path, cid, prev })
    }
}

/// It never changes, so threads may share it.
#[pyclass(frozen)]
struct Car {
    data: PyBackedBytes,
    index: Index,
}

impl Car {
    fn blocks(&self) -> Blocks<'_> {
        Blocks { data: &self.data, index: &self.index }
    }
}

#[pymethods]
impl Car {
    fn get(&self, cid: &[u8]) -> Option<&[u8]> {
        self.blocks().get(as_cid(cid)?)
    }

    fn prove<'py>(
        &self,
        py: Python<'py>,
        root: &[u8],
        ops: Vec<GivenOp>,
        prev_data: Option<&[u8]>,
    ) -> Answer<'py> {
        let proven = attempt(py, self.data.len(), || {
            let ops = ops.iter().map(GivenOp::as_op).collect::<Option<Vec<_>>>()?;
            proof::prove(self.blocks(), as_cid(root)?, &ops, as_nullable_cid(prev_data)?)
        });
        let Some((changes, bad_paths)) = proven else {
            return Ok(None);
        };
        let rows = changes.iter().map(|each| (each.action, each.path, each.cid, each.block));
        answer(py, (PyList::new(py, rows)?, bad_paths))
    }

    /// To decline is here to say that the nodes cannot tell.
    fn has_prefix(&self, py: Python, root: &[u8], prefix: &[u8]) -> Option<bool> {
        attempt(py, 0, || has_prefix(self.blocks(), as_cid(root)?, prefix))
    }

    fn walk(this: Bound<Self>, root: &[u8], collections: usize, bytes: usize) -> Walk {
        let blocks = this.get().blocks();
        let records =
            attempt(this.py(), 0, || Records::new(blocks, *as_cid(root)?, collections, bytes));
        Walk { car: this.unbind(), records }
    }
}

#[pyclass]
struct Walk {
    car: Py<Car>,
    /// Gone once the export is declined.
    records: Option<Records>,
}

impl Walk {
    fn step<T: Send>(
        &mut self,
        py: Python,
        work: impl FnOnce(&mut Records, Blocks) -> Option<T> + Send,
    ) -> Option<T> {
        let (mut records, blocks) = (self.records.take()?, self.car.get().blocks());
        let result = attempt(py, blocks.data.len(), || work(&mut records, blocks))?;
        self.records = Some(records);
        Some(result)
    }
}

#[pymethods]
impl Walk {
    #[getter]
    fn declined(&self) -> bool {
        self.records.is_none()
    }

    #[getter]
    fn collection(&self) -> Option<&str> {
        self.records.as_ref()?.collection()
    }

    fn skip(&mut self, py: Python) {
        self.step(py, |records, blocks| records.skip(blocks));
    }

    fn take<'py>(&mut self, py: Python<'py>, room: usize) -> Answer<'py> {
        let batch = self.step(py, |records, blocks| records.take(blocks, room)).unwrap_or_default();
        let rows = || batch.records.iter();
        let paths = PyList::new(py, rows().map(|(record, _)| &record.path))?;
        let cids = PyList::new(py, rows().map(|(record, _)| &record.cid))?;
        let texts = PyList::new(py, rows().map(|(_, place)| &batch.json[place.clone()]))?;
        let declined = batch.declined.map(|record| (record.path, record.cid));
        answer(py, (paths, cids, texts, batch.size, declined))
    }
}

#[pymodule]
fn standpipe_native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("INTERFACE", crate::INTERFACE)?;
    module.add_function(wrap_pyfunction!(record_json, module)?)?;
    module.add_function(wrap_pyfunction!(peek_commit, module)?)?;
    module.add_function(wrap_pyfunction!(decode_commit, module)?)?;
    module.add_function(wrap_pyfunction!(open_car, module)?)
}
