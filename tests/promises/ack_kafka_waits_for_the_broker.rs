use serde_json::json;

use crate::support::*;

#[test]
fn and_says_where_the_blob_is() {
    for delivery in ["at-least-once", "exactly-once"] {
        let topic = Broker::shared().topic();
        let host =
            Host::new(&format!("--ack-timeout 2min --delivery {delivery} {}", topic.flags()));
        let gateway = host.start("");
        for count in 1..=3 {
            let answer = gateway.post("car?other=1&ack=kafka", &[], b"blob");
            let messages = topic.read();
            let last = &messages[count - 1];
            let expected = json!({ "id": last.id(), "topic": topic.name, "partition": last.partition, "offset": last.offset });
            assert_eq!((answer.status, answer.json()), (200, expected));
        }
    }
}

#[test]
fn but_a_late_or_parked_blob_gets_202() {
    let topic = Broker::shared().create(&Topic::new_name(), 1, &[("max.message.bytes", "100000")]);
    let host = Host::new(&format!("--topic {}", topic.name));
    let gateway = host.start("--ack-timeout 100ms");
    let late = gateway.store("car?ack=kafka", 1000);
    for query in ["ack=log", "ack=", "ack", "ack=KAFKA"] {
        assert_eq!(gateway.post(&format!("car?{query}"), &[], b"blob").status, 400);
    }
    gateway.kill();

    // Only the parking can end this wait before the client gives up.
    let gateway = host.start(&format!("--ack-timeout 1h {}", topic.flags()));
    gateway.store("car?ack=kafka", BLOB);
    assert_eq!(gateway.figure("parked_records"), 1);
    assert_eq!(topic.read()[0].id(), late.id);
}
