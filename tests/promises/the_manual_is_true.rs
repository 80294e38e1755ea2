use std::collections::BTreeMap;

use crate::support::*;

fn output_of(arguments: &str) -> String {
    let (status, output, errors) = run(&mut pmgate(arguments));
    assert_eq!(status, 0, "{errors}");
    output
}

#[test]
fn of_every_flag_and_its_default() {
    let help = output_of("serve --help");
    let options = help.split_once("Options:").unwrap().1.split("\n  -h, --help").next().unwrap();
    let mut in_help = BTreeMap::new();
    let mut flag = String::new();
    for line in options.lines().filter(|line| !line.trim().is_empty()) {
        // A description is indented further than any flag.
        if line.starts_with("      --") || line.starts_with("  -") {
            flag = line.trim().split([' ', '[']).next().unwrap().to_owned();
        }
        *in_help.entry(flag.clone()).or_insert_with(String::new) += &format!(" {}", line.trim());
    }
    let defaults = in_help.iter().map(|(flag, text)| {
        let default = text.split_once("[default: ").map_or("", |(_, it)| it.trim_end_matches(']'));
        (flag.clone(), default.to_owned())
    });

    let rows = include_str!("../../docs/settings.md").lines().filter(|it| it.starts_with("| `-"));
    let in_docs = rows.map(|row| {
        let row = row.replace("\\|", "/");
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().replace('`', "")));
        (cells[1].split(' ').next().unwrap().to_owned(), cells[2].clone())
    });
    assert!(in_help.len() > 30, "{help}");
    assert_eq!(BTreeMap::from_iter(in_docs), BTreeMap::from_iter(defaults));
}

#[test]
fn of_every_field_of_the_status() {
    let host = Host::new("");
    let status = host.start("").status();
    let objects = [&status, &status["lanes"][0]].map(|it| it.as_object().unwrap());
    for field in objects.into_iter().flat_map(|it| it.keys()) {
        assert_contains(include_str!("../../docs/api.md"), &format!("`{field}`"));
    }
}

#[test]
fn of_every_plan_that_it_shows() {
    let manual = include_str!("../../docs/sizing.md").replace("\\\n", "");
    let examples = Vec::from_iter(manual.split("```console\n$ pmgate ").skip(1));
    assert!(examples.len() > 5);
    for example in examples {
        let (arguments, shown) = example.split_once("```").unwrap().0.split_once('\n').unwrap();
        let output = output_of(arguments);
        shown.split("\n\n").for_each(|section| assert_contains(&output, section));
    }
}

#[test]
fn and_comes_as_man_pages_and_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&output_of(&format!("completions {shell}")), "max-inflight");
    }
    assert_contains(&output_of("man"), ".TH pmgate 1");
    let folder = scratch();
    output_of(&format!("man --out {}", folder.path().display()));
    let page = std::fs::read_to_string(folder.path().join("pmgate-serve.1")).unwrap();
    assert_contains(&page, r"max\-inflight");
}

#[test]
fn and_config_check_prints_the_settings_in_one_spelling() {
    let host = Host::new("");
    let check = |text: &str| {
        std::fs::write(host.folder.path().join("pmgate.toml"), text).unwrap();
        run(&mut host.pmgate("config check --config pmgate.toml"))
    };
    let plain = check("max_body = 245760\n[kafka]\nsasl.password = \"hunter2\"\n");
    assert_eq!(
        plain.1,
        check("\u{feff}max_body = \"240 kib\"\r\n[kafka]\r\n\"sasl.password\" = 'hunter2'\r\n").1
    );
    assert_contains(&plain.1, "max_body = \"240KiB\"");
    assert!(plain.0 == 0 && !plain.1.contains("hunter2") && !host.state_dir().exists());

    let (status, _, errors) = check("max_bodi = 1");
    assert_eq!(status, 2);
    assert_contains(&errors, "max_body");
    assert_eq!(check("tokens = \"absent\"").0, 2);
    assert_eq!(check(include_str!("../../deploy/pmgate.toml")).0, 0);
}
