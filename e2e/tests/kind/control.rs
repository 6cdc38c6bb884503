use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rota_e2e::cluster::NAMESPACE;
use rota_e2e::command::{Run, command};
use rota_e2e::pod::Pod;
use rota_e2e::wait;
use rota_protocol::control::{STATUS_PATH, Status};
use serde_json::json;

use crate::test_env::TestEnv;

pub const CONTROL_PORT: u16 = 9091;

fn ca() -> CertificateParams {
    let mut ca = CertificateParams::default();
    ca.distinguished_name
        .push(DnType::CommonName, "Rota control authority");
    ca
}

/// Returns a certificate and its key in PEM. The issuer has the name of the operator's CA.
fn credentials(ca_key: &KeyPair, purpose: ExtendedKeyUsagePurpose) -> Result<String> {
    let mut leaf = CertificateParams::new(["operator.rota.internal".to_owned()])?;
    leaf.extended_key_usages = vec![purpose];
    let key = KeyPair::generate()?;
    Ok(leaf.signed_by(&key, &Issuer::new(ca(), ca_key))?.pem() + &key.serialize_pem())
}

/// Asks the pod's control port for its status, with curl through a port-forward. The inner error is
/// curl's.
fn get_status(env: &TestEnv, pod: &Pod, credentials: Option<&str>) -> Result<Result<String>> {
    let forward = env.forward(&pod.name, CONTROL_PORT)?;
    let address = forward.address;
    let file = tempfile::NamedTempFile::new()?;
    let mut curl = command(&format!(
        "curl -sS --insecure --noproxy * --max-time 20 https://{address}{STATUS_PATH}"
    ));
    if let Some(credentials) = credentials {
        fs::write(&file, credentials)?;
        curl.arg("--cert").arg(file.path());
    }
    Ok(curl.run())
}

/// Reads an entry of a Secret in the operator's namespace.
fn entry(env: &TestEnv, secret: &str, name: &str) -> Result<String> {
    let mut get = env.command(&format!(
        "kubectl get secret/{secret} --namespace {NAMESPACE} --template"
    ));
    get.arg(format!(r#"{{{{index .data "{name}" | base64decode}}}}"#))
        .run()
}

fn ca_key(env: &TestEnv) -> Result<KeyPair> {
    Ok(KeyPair::from_pem(&entry(env, "rota-ca", "tls.key")?)?)
}

#[test]
#[ignore = "needs a cluster"]
fn the_control_port_accepts_only_a_client_certificate_from_the_operators_ca() -> Result<()> {
    use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

    let env = TestEnv::with("minimal.yaml")?;
    let pod = env.fleet().pods()?.remove(0);
    let ca = ca_key(&env)?;

    let status = get_status(&env, &pod, Some(&credentials(&ca, ClientAuth)?))??;
    assert!(serde_json::from_str::<Status>(&status)?.ready);

    for (client, credentials) in [
        ("no certificate", None),
        (
            "another CA's certificate",
            Some(credentials(&KeyPair::generate()?, ClientAuth)?),
        ),
        (
            "a certificate for serving, as pods have",
            Some(credentials(&ca, ServerAuth)?),
        ),
    ] {
        let response = get_status(&env, &pod, credentials.as_deref())?;
        assert!(response.is_err(), "a client with {client} got {response:?}");
    }
    env.passed()
}

#[test]
#[ignore = "needs a cluster"]
fn a_ca_that_is_about_to_expire_is_replaced_and_the_operator_keeps_reaching_the_pods() -> Result<()>
{
    let env = TestEnv::alone_with("minimal.yaml")?;
    let pods = env.fleet().pods()?;
    let old = ca_key(&env)?;
    let secret = format!("secret/rota-ca --namespace {NAMESPACE}");
    let wait_until_trusted = |count| {
        wait::until_true(&format!("the fleet's Secret has {count} CAs"), || {
            Ok(entry(&env, &format!("rota-{}-tls", env.fleet), "ca.crt")?
                .matches("BEGIN CERTIFICATE")
                .count()
                == count)
        })
    };
    // An open connection outlives its certificate, so only a restarted operator shows whether
    // handshakes work.
    let expect_reachable = |status| {
        env.restart_operator()?;
        env.wait_for(&env.mark(status)?, status)
    };
    let wait_until_pods_take = |ca: &KeyPair, should: bool| {
        // A kubelet refreshes a mounted Secret about once a minute, and when the pod changes.
        env.kubectl(&format!(
            "annotate pods {} --overwrite taken={should}",
            env.fleet().pod_selector()
        ))?;
        let client = credentials(ca, ExtendedKeyUsagePurpose::ClientAuth)?;
        pods.iter().try_for_each(|pod| {
            wait::until_true("a pod has the Secret", || {
                Ok(get_status(&env, pod, Some(&client))?.is_ok() == should)
            })
        })
    };

    let mut ageing = ca();
    ageing.not_after = (SystemTime::now() + Duration::from_secs(24 * 60 * 60)).into();
    env.patch(
        &secret,
        &json!({"stringData": {"tls.crt": ageing.self_signed(&old)?.pem()}}),
    )?;
    wait_until_trusted(2)?;
    let new = ca_key(&env)?;
    assert_ne!(new.public_key_raw(), old.public_key_raw());
    expect_reachable(201)?;
    wait_until_pods_take(&new, true)?;

    // This is what the operator does three months later.
    env.patch(
        &secret,
        &json!({"data": {"previous.crt": null, "previous.key": null}}),
    )?;
    wait_until_trusted(1)?;
    wait_until_pods_take(&old, false)?;
    expect_reachable(202)?;

    env.kubectl(&format!("delete {secret}"))?;
    wait::until("the Secret is back", || {
        ensure!(
            ca_key(&env)?.public_key_raw() == new.public_key_raw(),
            "it has another key"
        );
        Ok(())
    })?;
    assert_eq!(env.fleet().pods()?, pods);
    env.passed()
}
