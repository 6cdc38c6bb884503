//! Many routes, and many certificates.

use anyhow::Result;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Map, Value, json};

use super::print_row;
use super::proxy::Proxy;
use crate::comparison::Bench;
use crate::server::free_address;

fn host(number: u32) -> String {
    format!("site{number}.test")
}

fn listeners() -> Result<Value> {
    Ok(json!([
        {"name": "http", "port": "@PORT@"},
        {"name": "https", "port": free_address()?.port(), "protocol": "HTTPS"},
    ]))
}

/// Each route has a host, a pool and a Service of its own. Nothing connects to the endpoints.
pub fn report_routes(bench: &Bench, count: u32) -> Result<()> {
    let route = |number| {
        let host = host(number);
        json!({"name": host, "hosts": [host], "rules": [{"pools": [{"name": host}]}]})
    };
    let pool = |number| json!({"backends": [{"service": host(number)}]});
    let endpoints = |_| json!([{"address": "127.0.0.2:80"}, {"address": "127.0.0.3:80"}]);
    let by_host = |entry: &dyn Fn(u32) -> Value| {
        Map::from_iter((0..count).map(|number| (host(number), entry(number))))
    };
    let sections = json!({
        "listeners": listeners()?,
        "routes": Vec::from_iter((0..count).map(route)),
        "pools": by_host(&pool),
        "endpoints": by_host(&endpoints),
    });
    let mut proxy = Proxy::start(bench, sections)?;
    let config = format!("{count} routes");
    let reload = proxy.cpu_for_a_reload()?;
    print_row(&config, &proxy, "a setting, in the file", reload);

    // One more route comes and goes in the middle of the list, with its pool and Service.
    let patch = proxy.cpu_for_a_patch(|turn| {
        let added = (turn % 2 == 0).then_some(count);
        let splice = json!({"start": count / 2, "removed": turn % 2, "added": Vec::from_iter(added.map(route))});
        json!({
            "routes": splice,
            "pools": {host(count): added.map(pool)},
            "endpoints": {host(count): added.map(endpoints)},
        })
    })?;
    print_row(&config, &proxy, "a route", patch);
    Ok(())
}

/// Each certificate has a route of its own.
pub fn report_certificates(bench: &Bench, count: u32) -> Result<()> {
    let mut certificates = Map::new();
    let mut routes = Vec::new();
    for host in (0..count).map(host) {
        let rules = json!([{"respond": {}}]);
        routes.push(
            json!({"name": host, "hosts": [host], "tls": {"certificate": host}, "rules": rules}),
        );
        certificates.insert(host.clone(), issue(&host)?);
    }
    let sections =
        json!({"listeners": listeners()?, "routes": routes, "certificates": certificates});
    let mut proxy = Proxy::start(bench, sections)?;
    let config = format!("{count} certificates");
    let reload = proxy.cpu_for_a_reload()?;
    print_row(&config, &proxy, "a setting, in the file", reload);

    let renewals = [issue(&host(0))?, issue(&host(0))?];
    let patch = proxy
        .cpu_for_a_patch(|turn| json!({"certificates": {host(0): renewals[turn as usize % 2]}}))?;
    print_row(&config, &proxy, "a certificate", patch);
    Ok(())
}

fn issue(host: &str) -> Result<Value> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = CertificateParams::new([host.to_owned()])?.self_signed(&key)?;
    Ok(json!({"chain": certificate.pem(), "key": key.serialize_pem()}))
}
