use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::{Run, command};
use rota_e2e::pod::Pod;
use rota_protocol::control::{STATUS_PATH, Status};

use crate::site::Site;

const CONTROL_PORT: u16 = 9091;

/// A certificate and its key in PEM, issued in the name of the operator's authority.
fn credentials(authority_key: &KeyPair, purpose: ExtendedKeyUsagePurpose) -> Result<String> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Rota control authority");
    let mut leaf = CertificateParams::new(["operator.rota.internal".to_owned()])?;
    leaf.extended_key_usages = vec![purpose];
    let key = KeyPair::generate()?;
    Ok(leaf.signed_by(&key, &Issuer::new(authority, authority_key))?.pem() + &key.serialize_pem())
}

/// Asks the pod's control port for its status, with curl through a port-forward. The inner error is curl's.
fn ask_status(site: &Site, pod: &Pod, credentials: Option<&str>) -> Result<Result<String>> {
    let forward = format!("kubectl port-forward -n {NAMESPACE} {} --address 127.0.0.1 :{CONTROL_PORT}", pod.name);
    let mut forward = site.command(&forward).stdout(Stdio::piped()).stderr(Stdio::null()).start()?;
    let mut lines = BufReader::new(forward.0.stdout.take().context("kubectl has no output")?).lines();
    let announcement = lines.next().context("kubectl port-forward failed")??;
    let address = announcement.split(' ').find(|word| word.starts_with("127.0.0.1:")).context("no local port")?;

    let file = tempfile::NamedTempFile::new()?;
    let mut curl = command(&format!("curl -sS --insecure --noproxy * --max-time 20 https://{address}{STATUS_PATH}"));
    if let Some(credentials) = credentials {
        fs::write(&file, credentials)?;
        curl.arg("--cert").arg(file.path());
    }
    Ok(curl.run())
}

#[test]
#[ignore = "needs a cluster"]
fn the_control_port_answers_only_a_client_certificate_from_the_operators_authority() -> Result<()> {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

    let site = Site::with("minimal.yaml")?;
    let pod = site.fleet().pods()?.remove(0);
    let mut secret = site.command(&format!("kubectl get secret/rota-ca --namespace {NAMESPACE} --template"));
    let authority = KeyPair::from_pem(&secret.arg(r#"{{index .data "tls.key" | base64decode}}"#).run()?)?;

    let status = ask_status(&site, &pod, Some(&credentials(&authority, ClientAuth)?))??;
    assert!(serde_json::from_str::<Status>(&status)?.ready);

    for (client, credentials) in [
        ("no certificate", None),
        ("another authority's certificate", Some(credentials(&KeyPair::generate()?, ClientAuth)?)),
        ("a certificate for serving, as pods have", Some(credentials(&authority, ServerAuth)?)),
    ] {
        let answer = ask_status(&site, &pod, credentials.as_deref())?;
        assert!(answer.is_err(), "a client with {client} got {answer:?}");
    }
    Ok(())
}
