//! `offramp devices`.

mod measure;

use std::fmt::Write;

use anyhow::Result;
use offramp::cluster::{self, Cluster};
use offramp::device::{Backend, Device, DeviceInfo, PeerLink};
use offramp::jobs::scan::Simd;
use serde_json::{Value, json};

use crate::{Status, ranks, terminal};

/// List the devices, and say what a missing back end needs
#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON object for each device and each missing back end
    #[arg(long)]
    json: bool,

    /// Time each kind of memory, a launch, the resident queue and links to other ranks; takes a few seconds for each
    #[arg(long)]
    measure: bool,
}

pub fn run(arguments: &Arguments, cluster: &Cluster) -> Result<Status> {
    let (mut rows, mut status) = (Vec::new(), Status::Success);
    // Ranks on one machine would disturb each other's timings, so the first lists its devices for all.
    let is_listing = cluster.ranks().is_none_or(|ranks| ranks.seat().0 == 0);
    let own = is_listing
        .then(|| device_rows(arguments.measure))
        .map(|(rows, has_failed)| (Value::from(rows).to_string(), has_failed));
    for (rank, listed) in cluster.gather(own)?.into_iter().enumerate() {
        let Some((text, has_failed)) = listed else { continue };
        status = if has_failed { Status::Failure } else { status };
        for mut row in serde_json::from_str::<Vec<Value>>(&text)? {
            if cluster.size() > 1 {
                row["first_rank"] = rank.into();
            }
            rows.push(row);
        }
    }
    if arguments.measure {
        rows.extend(cluster::measure::links(cluster)?.iter().map(measure::describe_link));
    }
    let text: String = rows.iter().map(|row| if arguments.json { format!("{row}\n") } else { as_text(row) }).collect();
    ranks::on_root(cluster, || Ok(terminal::print(text.as_bytes()).map(|()| status)?))
}

/// An object for each of this machine's devices and missing back ends, and whether measuring one failed.
pub fn device_rows(measures: bool) -> (Vec<Value>, bool) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut rows = vec![
        json!({"device": "cpu", "available": true, "name": "host processor", "threads": threads, "simd": Simd::default().to_string()}),
    ];
    let mut has_failed = false;
    for backend in Backend::ALL {
        match backend.devices() {
            Ok(devices) => {
                let problem = backend.check_compiler().err();
                for info in &devices {
                    let mut row = describe(info, problem.as_ref());
                    if measures && problem.is_none() {
                        match Device::open(info.id).and_then(|device| measure::measure(&device)) {
                            Ok(figures) => figures.into_iter().for_each(|(name, figure)| row[name] = figure),
                            Err(error) => (row["problem"], has_failed) = (error.to_string().into(), true),
                        }
                    }
                    rows.push(row);
                }
            }
            Err(error) => {
                rows.push(json!({"device": backend.prefix(), "available": false, "problem": error.to_string()}))
            }
        }
    }
    (rows, has_failed)
}

fn describe(info: &DeviceInfo, problem: Option<&offramp::device::Error>) -> Value {
    let peers = info
        .topology
        .peers
        .iter()
        .map(|(peer, link)| format!("{peer} by {}", if *link == PeerLink::NvLink { "NVLink" } else { "PCIe" }));
    let mut row = json!({
        "device": info.id.to_string(),
        "available": problem.is_none(),
        "name": info.name,
        "kind": if info.is_gpu { "GPU" } else { "CPU" },
        "version": info.version,
        "memory_bytes": info.memory,
        "compute_units": info.compute_units,
        "unified_memory": info.abilities.unified_memory,
        "coherent_memory": info.abilities.coherent_memory,
        "hmm": info.abilities.system_memory,
        "gpudirect_rdma": info.abilities.gpu_direct,
        "pci_address": info.topology.pci_address,
        "link": info.topology.link,
        "numa_node": info.topology.numa_node,
        "peers": peers.collect::<Vec<_>>(),
    });
    if let Some(problem) = problem {
        row["problem"] = problem.to_string().into();
    }
    row
}

/// The device and its name, then a line for each other field.
fn as_text(row: &Value) -> String {
    let show = |value: &Value| match value {
        Value::String(text) => terminal::printable(text).into_owned(),
        Value::Bool(answer) => (if *answer { "yes" } else { "no" }).into(),
        Value::Null => "unknown".into(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    };
    let mut text = format!("{:<10}{}\n", show(&row["device"]), row.get("name").map_or("not available".into(), show));
    for (name, value) in row
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !["device", "name", "available"].contains(&name.as_str()))
    {
        let units = [("_bytes", ""), ("_gb_per_s", " GB/s"), ("_us", " µs"), ("", "")];
        let (label, unit) = units
            .iter()
            .find_map(|(suffix, unit)| Some((name.strip_suffix(suffix)?, unit)))
            .expect("the last fits all");
        let bytes = value.as_u64().filter(|_| name.ends_with("_bytes"));
        let value = bytes.map_or_else(|| show(value), |bytes| indicatif::HumanBytes(bytes).to_string());
        let label = match label {
            "hmm" => "HMM or system SVM".into(),
            "gpudirect_rdma" => "GPUDirect RDMA".into(),
            "pci_address" => "PCI address".into(),
            "numa_node" => "NUMA node".into(),
            other => other.replace('_', " "),
        };
        let _ = writeln!(text, "{:10}{label}: {value}{unit}", "");
    }
    text
}
