//! `pmgate parked`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use gateway::counted;
use serde_json::{Value, json};

use crate::admin_client::{AdminClient, print_json};
use crate::export_folder::ExportFolder;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Shows each parked blob with the reason
    List,
    /// Writes blobs to files of their own, with their metadata beside them. With no id, all
    Export {
        /// A new or empty folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[arg(value_name = "ID", value_parser = id)]
        ids: Vec<String>,
    },
    /// Sends blobs again, under their first ids. With no id, all
    Replay {
        #[arg(value_name = "ID", value_parser = id)]
        ids: Vec<String>,
    },
    /// Deletes blobs for good
    Drop {
        #[arg(value_name = "ID", value_parser = id, required_unless_present = "all")]
        ids: Vec<String>,
        /// Every parked blob
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

/// An id goes into paths, so it is checked wherever it comes from.
fn id(text: &str) -> Result<String, &'static str> {
    let is_id = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_id { Ok(text.to_owned()) } else { Err("is not a blob's id") }
}

pub(crate) fn run(Args { admin, command }: Args) -> anyhow::Result<()> {
    // The gateway reads every file for the list, so it is asked only where that is needed.
    let or_all = |ids: Vec<String>| {
        if ids.is_empty() { fetch_list(&admin).map(|parked| ids_of(&parked)) } else { Ok(ids) }
    };
    let call = |method, suffix| {
        let admin = &admin;
        move |id: &str| {
            admin.call(method, &format!("/v1/parked/{id}{suffix}"), Value::Null).map(drop)
        }
    };
    match command {
        Command::List => fetch_list(&admin).map(|parked| list(&parked, admin.json)),
        Command::Export { out, ids } => export(&admin, ids, &out),
        Command::Replay { ids } => {
            for_each(&admin, &or_all(ids)?, "replayed", call("POST", "/replay"))
        }
        Command::Drop { ids, .. } => for_each(&admin, &or_all(ids)?, "dropped", call("DELETE", "")),
    }
}

fn fetch_list(admin: &AdminClient) -> anyhow::Result<Vec<Value>> {
    admin.json("GET", "/v1/parked", Value::Null)
}

fn ids_of(parked: &[Value]) -> Vec<String> {
    parked.iter().filter_map(|blob| id(blob["id"].as_str()?).ok()).collect()
}

fn list(parked: &[Value], as_json: bool) {
    if as_json {
        return print_json(&json!(parked));
    }
    for blob in parked {
        // As JSON, in which a vehicle's text cannot steer the terminal.
        let vehicle = gateway::printable_json(&blob["vehicle"].to_string());
        let bytes = &blob["bytes"];
        let text = |field: &str| blob[field].as_str().unwrap_or_default();
        println!(
            "{}  {}  {vehicle}  {bytes} bytes  {}{}",
            text("id"),
            text("topic"),
            text("reason"),
            text("error")
        );
    }
    println!("{} parked", parked.len());
}

fn export(admin: &AdminClient, ids: Vec<String>, out: &Path) -> anyhow::Result<()> {
    let parked = fetch_list(admin)?;
    let ids = if ids.is_empty() { ids_of(&parked) } else { ids };
    let metadata: HashMap<_, _> = parked.iter().map(|blob| (blob["id"].as_str(), blob)).collect();
    let folder = ExportFolder::create(out)?;
    let exported = for_each(admin, &ids, "exported", |id| {
        let blob = admin.call("GET", &format!("/v1/parked/{id}/blob"), Value::Null)?;
        folder.write_blob(id, metadata.get(&Some(id)).unwrap_or(&&Value::Null), &blob)
    });
    folder.finish().and(exported)
}

/// Goes on past a failure, and fails at the end.
fn for_each(
    admin: &AdminClient,
    ids: &[String],
    verb: &str,
    act: impl Fn(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut done = Vec::new();
    for id in ids {
        match act(id) {
            Ok(()) => done.push(id),
            Err(error) => eprintln!("{id}: {error:#}"),
        }
    }
    if admin.json {
        println!("{:#}", json!({ verb: done }))
    } else {
        println!("{verb} {}", counted(done.len() as u64, "blob"))
    }
    ensure!(
        done.len() == ids.len(),
        "{} of {} could not be {verb}",
        ids.len() - done.len(),
        counted(ids.len() as u64, "blob")
    );
    Ok(())
}
