//! `pmgate doctor`.

use gateway::doctor::{Finding, Level, examine};
use serde_json::json;

use crate::config::Flags;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Prints the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let findings = examine(&args.flags.resolve()?);
    if args.json {
        println!("{:#}", json!({ "findings": findings }));
    } else {
        findings.iter().for_each(print);
    }
    let failed = findings.iter().filter(|finding| finding.level == Level::Fail).count();
    anyhow::ensure!(failed == 0, "{failed} of {} checks failed", findings.len());
    Ok(())
}

fn print(Finding { level, check, found, remedy }: &Finding) {
    let level = match level {
        Level::Ok => "ok",
        Level::Warn => "WARN",
        Level::Fail => "FAIL",
    };
    println!("{level:<5} {check:<13} {found}");
    if let Some(remedy) = remedy {
        println!("{:19} {remedy}", "");
    }
}
