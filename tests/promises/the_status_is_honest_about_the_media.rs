use crate::support::*;

#[test]
fn only_a_real_disk_or_real_dax_is_durable() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let in_memory = format!("--log {}/log", memory.path().display());
    for (flags, pretend_dax, media, durable) in [
        ("", false, "file", true),
        ("--media emulated", false, "emulated", false),
        (&in_memory[..], false, "file", false),
        ("--media dax", true, "dax", false),
    ] {
        let host = Host::new(flags);
        let mut command = host.serve("");
        command.envs(pretend_dax.then_some(("PMEM2_FORCE_GRANULARITY", "CACHE_LINE")));
        let gateway = host.launch(command);
        gateway.store("car", BLOB);

        let status = gateway.status();
        assert_eq!(
            (status["media"].as_str(), status["durable"].as_bool()),
            (Some(media), Some(durable))
        );
        assert_eq!(gateway.output().contains("not a power cut"), !durable, "{flags}");
    }
}
