//! What all results say about their packet.

use std::sync::Arc;

use offramp::packet::{Flow, Stamp};
use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyDelta, PyDict, PyTzInfo};

const FIELDS: [&str; 11] = [
    "timestamp",
    "pcap_filename",
    "pcap_cnt",
    "proto",
    "src_ip",
    "src_port",
    "dest_ip",
    "dest_port",
    "icmp_type",
    "icmp_code",
    "community_id",
];

/// A result's frame and flow. A field that the packet lacks is `None`.
#[pyclass(frozen, subclass, module = "offramp")]
pub struct Packet {
    pub frame: Stamp,
    pub flow: Flow,
    pub names: Arc<[String]>,
}

impl Packet {
    /// The fields of a packet, and `more` of its subclass.
    pub fn dict<'py>(this: &Bound<'py, PyAny>, more: &[&str]) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(this.py());
        FIELDS.iter().chain(more).try_for_each(|name| dict.set_item(name, this.getattr(name)?))?;
        Ok(dict)
    }
}

pub fn datetime(py: Python<'_>, nanoseconds: i64) -> PyResult<Bound<'_, PyAny>> {
    const DAY: i64 = 86_400_000_000;
    let (days, micros) = (nanoseconds.div_euclid(1000).div_euclid(DAY), nanoseconds.div_euclid(1000).rem_euclid(DAY));
    let epoch = PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, Some(&*PyTzInfo::utc(py)?))?;
    epoch.add(PyDelta::new(py, days as i32, (micros / 1_000_000) as i32, (micros % 1_000_000) as i32, false)?)
}

#[pymethods]
impl Packet {
    /// When the frame was captured, in UTC and to the microsecond.
    #[getter]
    fn timestamp<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        datetime(py, self.frame.time.0)
    }

    /// The same in nanoseconds since 1970.
    #[getter]
    fn timestamp_ns(&self) -> i64 {
        self.frame.time.0
    }

    /// The capture, or the live source.
    #[getter]
    fn pcap_filename(&self) -> &str {
        &self.names[self.frame.input as usize]
    }

    /// Wireshark's number of the frame.
    #[getter]
    fn pcap_cnt(&self) -> u64 {
        self.frame.number
    }

    /// The protocol, such as `TCP`.
    #[getter]
    fn proto(&self) -> Option<String> {
        Some(self.flow.protocol()?.to_string())
    }

    /// The sender's address.
    #[getter]
    fn src_ip(&self) -> Option<String> {
        Some(self.flow.source()?.to_string())
    }

    /// The sender's port.
    #[getter]
    fn src_port(&self) -> Option<u16> {
        Some(self.flow.ports()?.0)
    }

    /// The receiver's address.
    #[getter]
    fn dest_ip(&self) -> Option<String> {
        Some(self.flow.destination()?.to_string())
    }

    /// The receiver's port.
    #[getter]
    fn dest_port(&self) -> Option<u16> {
        Some(self.flow.ports()?.1)
    }

    /// ICMP's type.
    #[getter]
    fn icmp_type(&self) -> Option<u8> {
        Some(self.flow.icmp()?.0)
    }

    /// ICMP's code.
    #[getter]
    fn icmp_code(&self) -> Option<u8> {
        Some(self.flow.icmp()?.1)
    }

    /// The name by which Zeek, Suricata and Wireshark know the flow.
    #[getter]
    fn community_id(&self) -> Option<String> {
        self.flow.community_id()
    }

    /// The flow in words, such as `TCP 192.0.2.1:49152 > 198.51.100.7:80`.
    #[getter]
    fn flow(&self) -> String {
        self.flow.to_string()
    }
}
