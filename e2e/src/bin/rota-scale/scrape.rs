//! The size of one scrape of a proxy whose routes are all in use, at each level of detail.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Result, ensure};
use hyper::Request;
use rota_e2e::client::{self, Connection};
use rota_e2e::command::{Run, command};
use rota_e2e::{backend, wait};
use serde_json::json;

use crate::render;

pub fn of_many_routes(count: usize) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let backend_address = listener.local_addr()?.to_string();
    runtime.spawn(backend::serve(
        listener,
        "web",
        std::future::pending::<()>(),
    ));
    let sites = (0..count).flat_map(|index| {
        let [mut pool, route] = render::site(index, &backend_address);
        // Thousands of idle connections could use up the backend's descriptors.
        pool["spec"]["connections"] = json!({"maxRequests": 1});
        [pool, route]
    });
    let mut config = render::config_in(&render::render(sites)?.0)?;
    config["backendAddresses"] = json!({"allow": ["127.0.0.0/8"]});
    config["shutdownDelay"] = "0s".into();
    config["accessLog"] = json!({"format": "None"});

    for detail in ["Route", "Namespace", "Fleet"] {
        let address = free_address()?;
        let admin = free_address()?;
        config["listeners"] = json!([{"name": "http", "port": address.port()}]);
        config["metrics"] = json!({"detail": detail});
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("config.json");
        fs::write(&file, config.to_string())?;
        let _proxy = command(&format!("rota-proxy run --bind 127.0.0.1 --admin {admin}"))
            .arg("--config")
            .arg(file)
            .arg("--state-dir")
            .arg(folder.path().join("state"))
            .stderr(File::create(folder.path().join("log"))?)
            .start()?;
        wait::until("the proxy serves", || client::get(address, "/"))?;
        runtime.block_on(request_each_route(address, count))?;
        let text = client::get(admin, "/metrics")?.body;
        println!(
            "a scrape with {count} routes in use and the detail {detail}: {} lines, {} KiB",
            text.lines().count(),
            text.len() >> 10
        );
    }
    Ok(())
}

async fn request_each_route(address: SocketAddr, count: usize) -> Result<()> {
    let mut connection = Connection::open(address).await?;
    for host in (0..count).map(render::host) {
        let request = Request::get("/").header("host", &host);
        let response = connection.send(request.body(String::new())?).await?;
        ensure!(response.status == 200, "{host}: {}", response.status);
    }
    Ok(())
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
