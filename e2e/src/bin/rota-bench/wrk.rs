//! The benchmark's client.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use rota_e2e::command::{Run, command};

use crate::workload::Workload;

const BROWSER: [&str; 7] = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Language: en-US,en;q=0.9",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Referer: https://shop.example.com/catalogue?page=2",
    "Cookie: session=4f9c1d0e7b2a48d6a3c5e8f1b7d92c64; theme=dark; consent=essential",
    "Sec-Fetch-Mode: navigate",
];

/// Loads `address` from `cpu`, and returns how many requests were answered. Any failed request is an error.
pub fn run(address: SocketAddr, workload: &Workload, seconds: u32, cpu: usize) -> Result<u64> {
    let clients = workload.clients;
    let mut wrk = command(&format!("taskset -c {cpu} wrk -t 1 -c {clients} -d {seconds} --timeout {seconds}"));
    for header in BROWSER.iter().chain(workload.headers) {
        wrk.args(["--header", header]);
    }
    answered(&wrk.arg(format!("http://{address}/page")).run()?)
}

fn answered(report: &str) -> Result<u64> {
    ensure!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "requests failed:\n{report}");
    let count = report.lines().find_map(|line| line.split_once(" requests in ")?.0.trim().parse().ok());
    count.filter(|&count| count > 0).with_context(|| format!("no request was answered:\n{report}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_without_failures_counts() {
        let clean = "  1 threads and 256 connections\n  181203 requests in 6.01s, 47.52MB read\n";
        assert_eq!(answered(clean).unwrap(), 181_203);
        assert!(answered(&format!("{clean}  Socket errors: connect 0, read 3, write 0, timeout 0\n")).is_err());
        assert!(answered(&format!("{clean}  Non-2xx or 3xx responses: 1\n")).is_err());
        assert!(answered("  0 requests in 6.01s, 0.00B read\n").is_err());
    }
}
