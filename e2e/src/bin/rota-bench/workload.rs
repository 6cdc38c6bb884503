//! What the proxies are measured on. A new row in [`WORKLOADS`] is a new pair of rows in the report.

pub struct Workload {
    pub name: &'static str,
    /// Connections to each proxy.
    pub clients: u32,
    /// Sent after those of a browser.
    pub headers: &'static [&'static str],
    /// The size of the body that the origin answers with.
    pub response_size: usize,
}

const KEEP_ALIVE: Workload =
    Workload { name: "keep-alive, 256 clients", clients: 256, headers: &[], response_size: 128 };

pub const WORKLOADS: &[Workload] =
    &[KEEP_ALIVE, Workload { name: "keep-alive, 4,096 clients", clients: 4096, ..KEEP_ALIVE }];
