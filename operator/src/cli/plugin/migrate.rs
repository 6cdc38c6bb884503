//! `kubectl rota migrate`: judges each Ingress of ingress-nginx, and writes the Helm values of a
//! fleet that replaces it. It only reads the cluster, and reads no Secret.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use rota_protocol::yaml;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::output::{self, Format};
use super::{Plugin, api_error};
use crate::cli::manifests::migration::{self, LABEL, Outcome, Plan, Verdict};
use crate::cli::manifests::{self, Document};

const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
pub struct Migrate {
    /// Read these files, folders or - instead of the cluster
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1..)]
    pub paths: Vec<PathBuf>,
    /// The class of the Ingresses to move; may be repeated
    #[arg(long = "ingress-class", value_name = "NAME", default_value = "nginx")]
    classes: Vec<String>,
    /// The file to write the Helm values to; it is never overwritten
    #[arg(long, value_name = "FILE", default_value = "rota-values.yaml")]
    values: PathBuf,
}

impl Migrate {
    /// `namespace` limits which verdicts are shown. The values are always those of all namespaces.
    pub fn on_files(&self, namespace: Option<&str>, format: Option<Format>) -> Result<()> {
        self.run(manifests::read(&self.paths)?, namespace, format)
    }

    pub async fn on_cluster(&self, plugin: &Plugin) -> Result<()> {
        let objects = read_cluster(&plugin.client, &self.classes).await?;
        let to_document = |(number, object)| Document {
            file: "the cluster".into(),
            number,
            object,
        };
        let documents = (1..).zip(objects).map(to_document).collect();
        self.run(documents, plugin.namespace.as_deref(), plugin.format)
    }

    fn run(
        &self,
        documents: Vec<Document>,
        namespace: Option<&str>,
        format: Option<Format>,
    ) -> Result<()> {
        let Plan {
            values,
            mut verdicts,
            messages,
        } = migration::plan(documents, &self.classes)?;
        verdicts.retain(|verdict| namespace.is_none_or(|it| it == verdict.namespace));
        match format {
            Some(format) => {
                let controller = Vec::from_iter(messages.lines());
                output::print_as(
                    &json!({"ingresses": verdicts, "controller": controller}),
                    format,
                )?;
            }
            None => output::print(describe(&verdicts).into_iter().chain(messages.lines()))?,
        }

        write_once(&self.values, &yaml::to_string(&values)?)?;
        let different = verdicts
            .iter()
            .filter(|it| it.outcome != Outcome::Served)
            .count();
        let path = self.values.display();
        ensure!(
            different == 0 && messages.errors.is_empty(),
            "{different} of {} Ingresses and {} of the controller's settings would behave \
             differently; the Helm values are in {path} all the same",
            verdicts.len(),
            messages.errors.len()
        );
        if format.is_none() {
            output::print([format!(
                "Every Ingress is served as it is. The Helm values are in {path}."
            )])?;
        }
        Ok(())
    }
}

/// Returns a table of the verdicts, with the reasons under each row.
fn describe(verdicts: &[Verdict]) -> Vec<String> {
    let row = |it: &Verdict| {
        [
            it.namespace.clone(),
            it.name.clone(),
            format!("{:?}", it.outcome),
        ]
    };
    let titles = ["NAMESPACE", "INGRESS", "VERDICT"];
    let mut rows = output::table_with_header(titles, verdicts.iter().map(row)).into_iter();
    let mut lines = Vec::from_iter(rows.next());
    for (row, verdict) in rows.zip(verdicts) {
        lines.push(row);
        lines.extend(verdict.differences.iter().map(|text| format!("  {text}")));
        lines.extend(
            verdict
                .warnings
                .iter()
                .map(|text| format!("  warning: {text}")),
        );
    }
    lines.push(String::new());
    lines
}

/// Writes a file, unless it exists with other contents, which may be the user's edits.
fn write_once(path: &Path, text: &str) -> Result<()> {
    let name = path.display();
    match fs::read(path) {
        Ok(existing) if existing == text.as_bytes() => Ok(()),
        Ok(_) => bail!(
            "{name} exists and has other values: delete it, or name another file with --values"
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::write(path, text).with_context(|| format!("cannot write {name}"))
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}

async fn read_cluster(client: &Client, classes: &[String]) -> Result<Vec<Value>> {
    let label = format!("{}={}", LABEL.0, LABEL.1);
    let lists = tokio::try_join!(
        list::<Ingress>(client, ""),
        list::<IngressClass>(client, ""),
        list::<Service>(client, ""),
        list::<Deployment>(client, ""),
        list::<DaemonSet>(client, ""),
        list::<ConfigMap>(client, &label),
    )?;
    let mut objects = <[_; 6]>::from(lists).concat();

    let mut fetched = BTreeSet::new();
    loop {
        let named = migration::named_config_maps(&objects, classes)?;
        let new = &named - &fetched;
        if new.is_empty() {
            return Ok(objects);
        }
        for key in new {
            let api = Api::<ConfigMap>::namespaced(client.clone(), &key.namespace);
            let found = api.get_opt(&key.name).await.map_err(api_error);
            let found = found.with_context(|| format!("cannot read the ConfigMap {key}"))?;
            objects.extend(
                found
                    .map(|object| json!(object))
                    .filter(|it| !migration::has_label(it)),
            );
            fetched.insert(key);
        }
    }
}

async fn list<K>(client: &Client, selector: &str) -> Result<Vec<Value>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize,
{
    let api = Api::<K>::all(client.clone());
    let mut parameters = ListParams::default().labels(selector).limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page = api.list(&parameters).await.map_err(api_error);
        let page = page.with_context(|| format!("cannot list the {}", K::plural(&())))?;
        // A controller is found by its program, since its chart can give it any label.
        let is_needed = |it: &Value| it["apiVersion"] != "apps/v1" || migration::is_controller(it);
        objects.extend(page.items.iter().map(|item| json!(item)).filter(is_needed));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(&token),
            None => return Ok(objects),
        }
    }
}
