//! The promises of `pmgate`, tested on the built binary against real Apache Kafka.
#![allow(clippy::unwrap_used, unreachable_pub, reason = "helpers of tests are tests too")]

mod support;

mod a_bad_start_changes_nothing;
mod a_drain_leaves_nothing_behind;
mod a_failed_disk_is_named_and_recovered;
mod a_retry_is_stored_once;
mod a_vehicle_posts_only_as_itself;
mod ack_kafka_waits_for_the_broker;
mod an_operator_sees_what_happens;
mod an_operator_steers_a_lane;
mod an_outage_ends_in_the_log;
mod bad_requests_store_nothing;
mod blobs_arrive_unchanged;
mod bodies_are_decoded_and_checked;
mod damage_costs_only_what_it_touches;
mod doctor_fails_on_what_stops_delivery;
mod every_format_still_opens;
mod exactly_once_is_exactly_once;
mod grpc_keeps_the_rules_of_http;
mod kafkas_refusals_lose_nothing;
mod keys_cost_little_on_a_disk;
mod kills_lose_nothing;
mod logging_never_blocks;
mod many_gateways_share_nothing;
mod memory_stays_within_the_budget;
mod pacing_spares_the_brokers;
mod real_clusters_are_reached;
mod refused_blobs_are_parked;
mod restarts_keep_the_backlog;
mod revocation_fails_closed;
mod settings_that_pass_can_work;
mod slow_links_hold_nobody_up;
mod the_demo_and_the_load_work;
mod the_log_tools_read_a_stopped_log;
mod the_manual_is_true;
mod the_spill_rides_out_an_outage;
mod the_status_is_honest_about_the_media;
mod the_watchdog_knows_a_hang_from_an_outage;
mod unusual_credentials_get_a_true_reason;
