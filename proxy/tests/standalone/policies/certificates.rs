use std::fs;
use std::sync::Arc;

use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, HandshakeKind};
use serde_json::json;

use crate::harness::{Backend, Ca, H2, Peer, Proxy, https};

fn client_of(server: &Ca, issuer: &Ca, protocol: &str) -> Arc<ClientConfig> {
    let mut config = ClientConfig::clone(&server.client(protocol));
    config.client_auth_cert_resolver =
        Arc::new(SingleCertAndKey::from(issuer.issue("ann").load().unwrap()));
    config.into()
}

fn connect(proxy: &Proxy, config: &Arc<ClientConfig>) -> Peer {
    proxy.connect().into_tls_client("test", config).unwrap()
}

fn asking_for(ca: &Ca) -> serde_json::Value {
    let tls = json!({"clientCertificates": {"ca": ca.pem()}});
    json!({"routes": [{"name": "web", "hosts": ["test"], "tls": tls, "rules": [{"pools": [{"name": "web"}]}]}]})
}

#[test]
fn a_connection_or_a_session_from_before_the_host_asked_for_certificates_never_passes() {
    let (backend, ca) = (Backend::named("web"), Ca::new());
    let mut proxy = Proxy::to(backend.address, https(&ca, json!({})));
    let config = ca.client("http/1.1");
    let mut early = connect(&proxy, &config);
    assert_eq!(early.get("/").status(), 200);
    assert_eq!(
        connect(&proxy, &config).tls().handshake_kind(),
        Some(HandshakeKind::Resumed)
    );

    proxy.reload(asking_for(&ca));
    assert_eq!(early.get("/").status(), 421);
    let mut later = connect(&proxy, &config);
    assert_ne!(later.tls().handshake_kind(), Some(HandshakeKind::Resumed));
    assert_eq!(later.get("/").status(), 400);
}

#[test]
fn a_connection_keeps_its_certificate_over_an_upgrade_and_loses_its_trust_with_the_ca() {
    let (backend, ca) = (Backend::echo(), Ca::new());
    let mut proxy = Proxy::to(backend.address, https(&ca, asking_for(&ca)));
    let mut first = connect(&proxy, &client_of(&ca, &ca, "http/1.1"));
    let second = H2::open(proxy.address, Some(client_of(&ca, &ca, "h2")));
    assert_eq!([first.get("/").status(), second.get("/").status], [200; 2]);

    proxy.upgrade_to("new");
    for seen in [first.get("/").text(), second.get("/").text()] {
        assert!(seen.contains("ssl-client-verify: SUCCESS"), "{seen}");
    }
    fs::write(proxy.path("ca.pem"), Ca::new().pem()).unwrap();
    let mut changes = asking_for(&ca);
    changes["routes"][0]["tls"]["clientCertificates"] = json!({"caFile": "ca.pem"});
    proxy.reload(changes);
    assert_eq!([first.get("/").status(), second.get("/").status], [400; 2]);
}

#[test]
fn curl_passes_in_both_versions_of_tls_until_its_certificate_is_revoked() {
    let backend = Backend::named("web");
    let mut proxy = Proxy::to(backend.address, https(&Ca::new(), json!({})));
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    proxy.run(&format!("{new} -subj /CN=ca -keyout ca.key -out ca.crt"));
    proxy.run(&format!(
        "{new} -subj /CN=ann -keyout ann.key -out ann.crt -CA ca.crt -CAkey ca.key -addext \
         basicConstraints=CA:FALSE"
    ));
    let config = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=1";
    for (name, text) in [("ca.cnf", config), ("index", ""), ("number", "01")] {
        fs::write(proxy.path(name), text).unwrap();
    }
    let ca = "openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key";
    for expected in ["200", "400"] {
        proxy.run(&format!("{ca} -gencrl -out ca.crl"));
        let mut changes = asking_for(&Ca::new());
        changes["routes"][0]["tls"]["clientCertificates"] =
            json!({"caFile": "ca.crt", "crlFile": "ca.crl"});
        proxy.reload(changes);
        for version in ["1.2", "1.3"] {
            let status = proxy.run(&format!(
                "curl -qsk --noproxy * -o /dev/null -w %{{http_code}} --tls-max {version} --cert \
                 ann.crt --key ann.key --connect-to ::{} https://test/",
                proxy.address
            ));
            assert_eq!(status, expected, "{version}");
        }
        if expected == "200" {
            proxy.run(&format!("{ca} -revoke ann.crt"));
        }
    }
}
