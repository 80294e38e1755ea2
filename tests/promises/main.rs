//! The promises of `pmgate`, tested on the built binary against real Apache Kafka.
#![allow(clippy::unwrap_used, unreachable_pub, reason = "helpers of tests are tests too")]

mod support;

mod a_bad_start_changes_nothing;
mod an_outage_ends_in_the_log;
mod bad_requests_store_nothing;
mod blobs_arrive_unchanged;
mod damage_costs_only_what_it_touches;
mod every_format_still_opens;
mod kafkas_refusals_lose_nothing;
mod kills_lose_nothing;
mod restarts_keep_the_backlog;
mod the_demo_and_the_load_work;
mod the_log_tools_read_a_stopped_log;
mod the_status_is_honest_about_the_media;
