//! One kind of slow client at a time, without a memory limit.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_e2e::client::Connection;
use rota_e2e::command::command;
use tokio::runtime::Runtime;

use super::clients::Habit::{HalfUpload, Http2StalledUploads, Http2Unread, IdleTunnel};
use super::clients::{self, Crowd, Habit};
use super::site::{APP, FILE, HTTP2_FILE, OTHER, STALLED, Site};
use crate::comparison::Bench;
use crate::report::Table;
use crate::server::DESCRIPTORS;

const RAMP: Duration = Duration::from_secs(1);
const SETTLING: Duration = Duration::from_secs(3);
/// The memory counts as given back once no more than this many MiB of the rise are left.
const LEFT_OVER: f64 = 4.0;
const RETURN_TIMEOUT: Duration = Duration::from_secs(60);

struct Case {
    name: &'static str,
    habit: Habit,
    connections: u32,
    /// Another client then asks for `small` under this path.
    probe: &'static str,
    descriptors: u64,
}

const fn case(name: &'static str, habit: Habit, connections: u32, probe: &'static str) -> Case {
    Case {
        name,
        habit,
        connections,
        probe,
        descriptors: DESCRIPTORS,
    }
}

const CASES: &[Case] = &[
    case("1,100 idle WebSockets", IdleTunnel, 1100, APP),
    case("1,100 half-sent POSTs", HalfUpload, 1100, APP),
    case(
        "12 connections with 256 unread responses each",
        Http2Unread(FILE, 256, "identity"),
        12,
        FILE,
    ),
    case(
        "256 unread responses",
        Http2Unread(FILE, 256, "identity"),
        1,
        FILE,
    ),
    case(
        "the same, from an HTTP/2 pool",
        Http2Unread(HTTP2_FILE, 256, "identity"),
        1,
        HTTP2_FILE,
    ),
    case(
        "the same, compressed",
        Http2Unread(HTTP2_FILE, 256, "br, gzip"),
        1,
        HTTP2_FILE,
    ),
    case(
        "256 uploads to a stalled backend",
        Http2StalledUploads(256),
        1,
        OTHER,
    ),
    Case {
        descriptors: 1024,
        ..case(
            "8 times 256 requests to a stalled pool, with 1,024 descriptors",
            Http2Unread(STALLED, 256, "identity"),
            8,
            OTHER,
        )
    },
];

static SLOW_CLIENTS: Table = Table::new(
    "Slow clients, and one request of another client",
    &[
        "Slow clients",
        "MiB",
        "The other's status",
        "Its time in ms",
        "Seconds until the memory is back",
    ],
);

pub fn report(bench: &Bench) -> Result<()> {
    CASES.iter().try_for_each(|case| report_case(bench, case))
}

fn report_case(bench: &Bench, case: &Case) -> Result<()> {
    let runtime = Runtime::new()?;
    let launcher = command(&format!("prlimit --nofile={}", case.descriptors));
    let site = Site::start(&bench.subject, &runtime, |_| launcher)?;
    sleep(RAMP);
    let before = site.proxy.allocated_memory();
    let crowd = Crowd {
        habit: case.habit,
        connections: case.connections,
        has_tls: !matches!(case.habit, IdleTunnel | HalfUpload),
    };
    let clients = clients::start(&site, &[crowd], RAMP, &runtime)?;
    sleep(RAMP + SETTLING);
    let rise = site.proxy.allocated_memory() - before;

    let began = Instant::now();
    let response = runtime.block_on(async {
        let mut connection = Connection::open(site.proxy.address).await?;
        connection.get(&format!("{}/small", case.probe)).await
    });
    let elapsed = began.elapsed();

    drop(clients);
    let left = Instant::now();
    while site.proxy.allocated_memory() > before + LEFT_OVER && left.elapsed() < RETURN_TIMEOUT {
        sleep(Duration::from_millis(200));
    }
    SLOW_CLIENTS.row(&[
        &case.name,
        &format!("{rise:.1}"),
        &response.map_or("failed".into(), |it| it.status.as_u16().to_string()),
        &format!("{:.1}", elapsed.as_secs_f64() * 1e3),
        &left.elapsed().as_secs(),
    ]);
    Ok(())
}
