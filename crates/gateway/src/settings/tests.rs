use super::*;

fn resolve(flags: &str, variables: &[(&str, &str)], file: &str) -> Result<Settings, SettingsError> {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(config.path(), file).unwrap();
    let words = ["serve", "--config", config.path().to_str().unwrap()];
    let flags = words.into_iter().chain(flags.split_whitespace());
    let flags = Settings::flags(Command::new("serve")).try_get_matches_from(flags).unwrap();
    let variables = variables.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    Settings::resolve(&flags, &variables)
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let file = "topic = 'file'\nmax_body = 1000\nread_timeout = '1s'\n\
                [kafka]\nlinger.ms = 1\n'client.id' = 'file'\ndebug = 'all'";
    let variables = [
        ("PMGATE_TOPIC", "variable"),
        ("PMGATE_MAX_BODY", "2 kb"),
        ("PMGATE_KAFKA", "debug=broker,topic, client.id=variable"),
        ("PMGATE_SERVICE_PORT", "8080"),
        ("STATE_DIRECTORY", "/var/lib/a:/var/lib/b"),
    ];
    let settings = resolve("--topic flag -X client.id=flag", &variables, file).unwrap();

    assert_eq!(settings.routes["telemetry"], "flag");
    assert_eq!(settings.limits.max_body, 2000);
    assert_eq!(settings.limits.read_timeout, Duration::from_secs(1));
    assert_eq!(settings.storage.log, PathBuf::from("/var/lib/a/log"));
    let properties: Vec<_> =
        settings.kafka().properties.iter().map(|(k, v)| format!("{k}={v}")).collect();
    assert_eq!(properties, ["client.id=flag", "debug=broker,topic", "linger.ms=1"]);
}

#[test]
fn a_list_keeps_its_order_and_comes_whole_from_one_source() {
    let topics = |flags, variable, file| {
        let settings = resolve(flags, &[("PMGATE_MQTT_TOPIC", variable)], file).unwrap();
        Vec::from_iter(settings.mqtt.topics.iter().map(ToString::to_string)).join(" ")
    };
    let file = "mqtt_topic = ['z', 'a']";
    assert_eq!(topics("", "", ""), "v1/vehicles/{vehicle}/{stream} v1/vehicles/{vehicle}");
    assert_eq!(topics("", "", "mqtt_topic = 'only'"), "only");
    assert_eq!(topics("", "", file), "z a");
    assert_eq!(topics("", "y, b\r\nc\n", file), "y b c");
    assert_eq!(topics("--mqtt-topic x --mqtt-topic d", "y,b", file), "x d");
}

#[test]
fn a_settings_file_reads_the_same_however_it_was_saved() {
    let plain = resolve("", &[], "log_size = 33554432\nbrokers = 'a:1,b:2'\n").unwrap();
    let windows = "\u{feff}log_size = \"32 mib\"\r\nbrokers = ['a:1', 'b:2']\r\n";
    assert_eq!(resolve("", &[], windows).unwrap(), plain);
}

#[test]
fn printed_settings_read_back_the_same_and_hide_secrets() {
    let flags = "--log-size 33554432 --max-body 1234 --vehicle-rate 0.5/s --forward-rate 2000kb/s \
        --route a=b -X linger.ms=3 --tls-cert a --tls-key b --tls-client-ca c --tls-crl d --jwks e \
        --jwt-issuer f --jwt-audience g --tokens $CREDENTIALS_DIRECTORY/h --decode --copiers 4 \
        --numa-node auto --read-timeout 90.5s --delivery exactly-once --log-format JSON \
        --mqtt-listen [::1]:1883 --mqtt-topic x,y/#=a --mqtt-topic {vehicle} --mqtt-subscribe grant";
    let settings = resolve(flags, &[("CREDENTIALS_DIRECTORY", "/run")], "").unwrap();
    let text = settings.to_string();
    for line in [r#"log_size = "32MiB""#, r#"vehicle_rate = "1/2s""#, r#"tokens = "/run/h""#] {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(resolve("", &[], &text).unwrap(), settings);

    let secrets = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secrets, "# brokers\r\nsasl.password = a=b\r\nclient.id=file\r\n").unwrap();
    let flags = format!("-X client.id=flag --kafka-file {}", secrets.path().display());
    let settings = resolve(&flags, &[], "").unwrap();
    assert_eq!(Vec::from_iter(settings.kafka().properties.values()), ["flag", "a=b"]);
    assert!(settings.to_string().contains(r#""sasl.password" = "(hidden)""#));
}

#[test]
fn a_flag_wins_under_any_name_of_a_property() {
    let file = "[kafka]\ncompression.codec = 'gzip'\ndelivery.timeout.ms = 5000";
    let flags = "-X compression.type=lz4 -X topic.message.timeout.ms=0";
    assert_eq!(resolve(flags, &[], file).unwrap(), resolve(flags, &[], "").unwrap());
}

#[test]
fn sizes_and_times_read_as_people_write_them() {
    for (text, bytes) in [("245760", 245_760), ("240KiB", 245_760), ("240 kib", 245_760)] {
        assert_eq!(parse::size(text), Ok(bytes), "{text}");
    }
    assert_eq!(parse::byte_rate("50 MB/s"), Ok(Some(50_000_000)));
    assert_eq!(parse::size("1 GB"), Ok(1_000_000_000));
    assert_eq!(parse::size("4.1MB"), Ok(4_100_000));
    assert_eq!(parse::size("1.5MiB"), Ok(1_572_864));
    for text in ["", "-1", "1,5 MB", "12 parsecs", "1e400", "99999999999 PB"] {
        assert!(parse::size(text).is_err(), "{text}");
    }
    for (text, millis) in [("500ms", 500), ("2 min", 120_000), ("2 MIN", 120_000), ("1.5s", 1500)] {
        assert_eq!(parse::duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
}

#[test]
fn a_settings_error_names_the_source_and_the_cause() {
    for (flags, file, expected) in [
        ("", "logsize = 1", "unknown key \"logsize\"; the nearest is \"log_size\""),
        ("", "\n\nlog_size = 1GiB", "line 3"),
        ("", "read_timeout = 30", "\"30\" is not a time with a unit"),
        ("--log-size 1MiB", "", "--log-size: \"1MiB\" is below the least size of a log, 16MiB"),
        ("--log-size 16MiB --max-body 3MB", "", "more than an eighth of the log"),
        ("--max-body 65MiB", "", "to 64MiB"),
        ("--listen 0.0.0.0:80", "", "--allow-anonymous"),
        ("--route Logs=a", "", "\"Logs\" is not a stream's name"),
        ("--route logs=a/b", "", "\"a/b\" is not a topic's name"),
        ("--brokers kafka:port", "", "not a list of brokers"),
        ("--tls-cert a", "", "--tls-cert: \"a\" needs --tls-key too"),
        ("--tls-client-ca a", "", "needs --tls-cert too"),
        ("--jwt-audience a", "", "needs --jwks too"),
        ("--vehicle-rate 0/s", "", "is not a rate above zero"),
        ("--tokens $CREDENTIALS_DIRECTORY/a", "", "which systemd sets"),
        ("--log-size 64MiB --idempotency-keys 300000", "", "more than half of the log"),
        ("-X topic.request.required.acks=1", "", "acks cannot be 1"),
        ("-X sasl.password:Secret=", "", "-X: expected KEY=VALUE, with a key in lower case"),
        ("-X acks=1", "", "acks cannot be 1"),
        ("-X enable.idempotence=false", "", "repeat and reorder"),
        ("-X test.mock.num.brokers=1", "", "would throw blobs away"),
        ("-X lingers.ms=1", "", "No such configuration property"),
    ] {
        let message = resolve(flags, &[], file).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(resolve("-X acks=all --listen 0.0.0.0:80 --allow-anonymous", &[], "").is_ok());
}
