//! The headers that tell a backend whom a request came from, and how.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use rota_protocol::config::Cidr;

use super::Request;
use super::fields::write_field;

const FOR: &str = "X-Forwarded-For";
const PROTO: &str = "X-Forwarded-Proto";
const HOST: &str = "X-Forwarded-Host";
const PORT: &str = "X-Forwarded-Port";
const REQUEST_ID: &str = "X-Request-Id";

/// Whether a field claims to say where a request came from. Some backends read `_` as `-`.
pub fn is_claim(name: &[u8]) -> bool {
    let fold = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let is = |known: &str| name.len() == known.len() && name.iter().map(fold).eq(known.as_bytes().iter().map(fold));
    [FOR, PROTO, HOST, PORT, "Forwarded"].into_iter().any(is)
}

/// Where a request came from.
#[derive(Clone, Copy, Debug)]
pub struct Provenance {
    /// The first address, going back from this proxy, that is no trusted proxy.
    pub client: IpAddr,
    peer: IpAddr,
    /// Whether the peer's claims are believed.
    pub(super) is_trusted: bool,
    /// The same for every attempt.
    id: u128,
}

impl Provenance {
    pub fn of(request: &Request, peer: IpAddr, trusted_proxies: &[Cidr]) -> Self {
        let is_trusted = |address: &IpAddr| trusted_proxies.iter().any(|range| range.0.contains(address));
        let mut client = peer;
        if is_trusted(&peer) {
            let hops = request.headers(FOR).rev().flat_map(|line| line.rsplit(|&byte| byte == b','));
            for hop in hops.map_while(address_in) {
                client = hop;
                if !is_trusted(&hop) {
                    break;
                }
            }
        }
        Self { client, peer, is_trusted: is_trusted(&peer), id: fastrand::u128(..) }
    }

    /// Whether a claim in the request goes on as it is. `X-Forwarded-For` is written anew, with one more address.
    pub(super) fn lets_pass(&self, name: &[u8]) -> bool {
        self.is_trusted && !name.eq_ignore_ascii_case(FOR.as_bytes()) && !name.contains(&b'_')
    }

    /// Writes what the request lacks, but for the fields that `is_set` says are written elsewhere.
    pub(super) fn write(&self, request: &Request, out: &mut Vec<u8>, is_set: impl Fn(&[u8]) -> bool) {
        let believed = |name| self.is_trusted.then(|| request.header(name)).flatten();
        if !is_set(FOR.as_bytes()) {
            out.extend_from_slice(b"X-Forwarded-For: ");
            if self.is_trusted {
                request
                    .headers(FOR)
                    .filter(|line| !line.is_empty())
                    .for_each(|line| out.extend([line, b", "].concat()));
            }
            write_address(out, self.peer);
            out.extend_from_slice(b"\r\n");
        }
        // The port is the one that the client used. The listener's own may be behind a Service or a load balancer.
        let host = believed(HOST).unwrap_or(request.authority());
        let is_secure = believed(PROTO).is_some_and(|proto| proto.eq_ignore_ascii_case(b"https"));
        let port = port_in(host).unwrap_or(if is_secure { b"443" } else { b"80" });
        for (name, value) in [(PROTO, &b"http"[..]), (HOST, host), (PORT, port)] {
            if !value.is_empty() && believed(name).is_none() && !is_set(name.as_bytes()) {
                write_field(out, name.as_bytes(), value);
            }
        }
        if request.header(REQUEST_ID).is_none() && !is_set(REQUEST_ID.as_bytes()) {
            let digits: [u8; 32] =
                std::array::from_fn(|place| b"0123456789abcdef"[(self.id >> (place * 4)) as usize & 15]);
            write_field(out, REQUEST_ID.as_bytes(), &digits);
        }
    }
}

/// Some load balancers write a port after the address.
fn address_in(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop.trim_ascii()).ok()?;
    hop.parse()
        .or_else(|_| hop.parse().map(|address: SocketAddr| address.ip()))
        .ok()
        .map(|ip: IpAddr| ip.to_canonical())
}

fn port_in(authority: &[u8]) -> Option<&[u8]> {
    let port = &authority[memchr::memrchr(b':', authority)? + 1..];
    (!port.is_empty() && port.iter().all(u8::is_ascii_digit)).then_some(port)
}

fn write_address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                out.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                out.push(b'.');
            }
            out.pop();
        }
        IpAddr::V6(address) => drop(write!(out, "{address}")),
    }
}
