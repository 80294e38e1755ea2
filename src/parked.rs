//! `pmgate parked`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::{Value, json};

use crate::admin_client::AdminClient;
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
    let parked: Vec<Value> = admin.json("GET", "/v1/parked", Value::Null)?;
    let or_all = |ids: Vec<String>| match ids.is_empty() {
        true => parked.iter().filter_map(|blob| id(blob["id"].as_str()?).ok()).collect(),
        false => ids,
    };
    let call = |method, suffix| {
        let admin = &admin;
        move |id: &str| {
            admin.call(method, &format!("/v1/parked/{id}{suffix}"), Value::Null).map(drop)
        }
    };
    match command {
        Command::List => {
            list(&parked, admin.json);
            Ok(())
        }
        Command::Export { out, ids } => export(&admin, &parked, &or_all(ids), &out),
        Command::Replay { ids } => {
            for_each(&admin, &or_all(ids), "replayed", call("POST", "/replay"))
        }
        Command::Drop { ids, .. } => for_each(&admin, &or_all(ids), "dropped", call("DELETE", "")),
    }
}

fn list(parked: &[Value], as_json: bool) {
    if as_json {
        return println!("{:#}", json!(parked));
    }
    for blob in parked {
        // As JSON, in which a vehicle's text cannot steer the terminal.
        let (vehicle, bytes) = (&blob["vehicle"], &blob["bytes"]);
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

fn export(admin: &AdminClient, parked: &[Value], ids: &[String], out: &Path) -> anyhow::Result<()> {
    let folder = ExportFolder::create(out)?;
    let exported = for_each(admin, ids, "exported", |id| {
        let blob = admin.call("GET", &format!("/v1/parked/{id}/blob"), Value::Null)?;
        folder.write_blob(
            id,
            parked.iter().find(|blob| blob["id"] == id).unwrap_or(&Value::Null),
            &blob,
        )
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
    let done =
        ids.iter().filter(|id| act(id).inspect_err(|error| eprintln!("{id}: {error:#}")).is_ok());
    let done = Vec::from_iter(done);
    if admin.json {
        println!("{:#}", json!({ verb: done }))
    } else {
        println!("{verb} {} blobs", done.len())
    }
    ensure!(
        done.len() == ids.len(),
        "{} of {} blobs were not {verb}",
        ids.len() - done.len(),
        ids.len()
    );
    Ok(())
}
