# For `promtool test rules`. Each case has series that must alert beside some that must not.
rule_files:
  - ../../charts/embank/files/alerts.yaml
evaluation_interval: 1m

tests:
  - name: a server is down, and other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="a", instance="0", namespace="k8s"}', values: 1x30}
      - {series: 'up{job="a", instance="1", namespace="k8s"}', values: 1x4 0x25}
      - {series: 'up{job="web", instance="2"}', values: 0x30}
      - {series: 'up{job="b", instance="3"}', values: 1x4 stale}
      - {series: 'embank_build_info{job="a", instance="1", namespace="k8s"}', values: 1x4 stale}
      - {series: 'embank_build_info{job="b", instance="3"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: EmbankServerDown, eval_time: 8m}
      - alertname: EmbankServerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, instance: "1", namespace: k8s}
            exp_annotations:
              summary: Server 1 of a does not answer scrapes.
              runbook: docs/monitoring.md#embankserverdown
      - alertname: EmbankGone
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: b}
            exp_annotations:
              summary: b has no server left to scrape.
              runbook: docs/monitoring.md#embankgone

  - name: a server takes no calls or no updates for longer than a restart
    interval: 1m
    input_series:
      - {series: 'embank_ready{job="a", instance="0"}', values: 0x15}
      - {series: 'embank_ready{job="a", instance="1"}', values: 1x10 0x4}
      - {series: 'embank_writable{job="a", instance="2"}', values: 1x10 0x4}
      - {series: 'embank_writable{job="a", instance="3"}', values: 1x14 0}
    alert_rule_test:
      - alertname: EmbankNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, instance: "0"}
            exp_annotations:
              summary: Server 0 of a runs but takes no calls.
              runbook: docs/monitoring.md#embanknotready
      - alertname: EmbankUpdatesRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, instance: "2"}
            exp_annotations:
              summary: Server 2 of a refuses updates for lack of space or of drives.
              runbook: docs/monitoring.md#embankupdatesrefused

  - name: shards are whole, failing, or open nowhere
    interval: 1m
    input_series:
      - {series: 'embank_shards{job="a", instance="0", namespace="whole"}', values: 2x9}
      - {series: 'embank_shards{job="a", instance="1", namespace="whole"}', values: 2x9}
      - {series: 'embank_shard_healthy{job="a", instance="0", namespace="whole", shard="0"}', values: 1x9}
      - {series: 'embank_shard_healthy{job="a", instance="1", namespace="whole", shard="1"}', values: 1x9}
      - {series: 'embank_shards{job="a", instance="0", namespace="failing"}', values: 1x9}
      - {series: 'embank_shard_healthy{job="a", instance="0", namespace="failing", shard="0"}', values: 0x9}
      - {series: 'embank_shards{job="a", instance="0", namespace="closed"}', values: 3x9}
    alert_rule_test:
      - alertname: EmbankShardsUnavailable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, namespace: failing}
            exp_annotations:
              summary: "Shards of namespace failing in a have no server or cannot write: 1."
              runbook: docs/monitoring.md#embankshardsunavailable
          - exp_labels: {severity: critical, job: a, namespace: closed}
            exp_annotations:
              summary: "Shards of namespace closed in a have no server or cannot write: 3."
              runbook: docs/monitoring.md#embankshardsunavailable

  - name: a cluster loses its parity bit by bit, and a lone drive never had any
    interval: 1m
    input_series:
      - {series: 'embank_parity_drives{job="a", instance="0"}', values: 2x50}
      - {series: 'embank_losses_survived{job="a", instance="0"}', values: 2x50}
      - {series: 'embank_losses_survived{job="a", instance="1"}', values: 2x19 1x19 0x10}
      - {series: 'embank_lost_files{job="a", instance="0"}', values: 0x45 4x4}
      - {series: 'embank_lost_files{job="a", instance="1"}', values: 0x45 4x4}
      - {series: 'embank_drive_state{job="a", instance="0", drive="x", state="missing"}', values: 0x19 1x4 0x25}
      - {series: 'embank_drive_state{job="a", instance="0", drive="x", state="hung"}', values: 0x24 1x25}
      - {series: 'embank_drive_state{job="a", instance="0", drive="y", state="draining"}', values: 1x50}
      - {series: 'embank_parity_drives{job="lone", instance="2"}', values: 0x50}
      - {series: 'embank_losses_survived{job="lone", instance="2"}', values: 0x50}
      - {series: 'embank_lost_files{job="lone", instance="2"}', values: 0x50}
    alert_rule_test:
      - {alertname: EmbankRedundancyReduced, eval_time: 19m}
      - {alertname: EmbankRedundancyLost, eval_time: 39m}
      - alertname: EmbankDriveLeftOut
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, drive: x}
            exp_annotations:
              summary: Drive x of a is left out.
              runbook: docs/monitoring.md#embankdriveleftout
      - alertname: EmbankRedundancyReduced
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: The number of losses that a survives is down to 1.
              runbook: docs/monitoring.md#embankredundancyreduced
      - {alertname: EmbankRedundancyReduced, eval_time: 50m}
      - alertname: EmbankRedundancyLost
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: a may not survive the loss of one more drive or server.
              runbook: docs/monitoring.md#embankredundancylost
      - alertname: EmbankFilesLost
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical, job: a}
            exp_annotations:
              summary: "Files of a are damaged beyond their parity: 4."
              runbook: docs/monitoring.md#embankfileslost

  - name: a working copy is rebuilt, and later a stored file takes a table and a checkpoint
    interval: 1m
    input_series:
      - {series: 'embank_damaged_working_copies{job="a", instance="0"}', values: 0x90}
      - {series: 'embank_working_copy_rebuilds_total{job="a", instance="0"}', values: 0x9 1x80}
      - {series: 'embank_table_damaged{job="a", instance="0", namespace="n", table="t"}', values: _x80 1x10}
      - {series: 'embank_checkpoint_damaged{job="a", instance="0", namespace="n", checkpoint="c"}', values: _x80 1x10}
    alert_rule_test:
      - {alertname: EmbankWorkingCopyDamaged, eval_time: 9m}
      - alertname: EmbankWorkingCopyDamaged
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: "0"}
            exp_annotations:
              summary: Server 0 of a has found damage on the disk of its working copies.
              runbook: docs/monitoring.md#embankworkingcopydamaged
      - {alertname: EmbankWorkingCopyDamaged, eval_time: 75m}
      - {alertname: EmbankTableDamaged, eval_time: 75m}
      - alertname: EmbankTableDamaged
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, namespace: "n", table: t}
            exp_annotations:
              summary: Table t in namespace n of a may have rows that cannot be read.
              runbook: docs/monitoring.md#embanktabledamaged
      - alertname: EmbankCheckpointDamaged
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: critical, job: a, namespace: "n", checkpoint: c}
            exp_annotations:
              summary: Checkpoint c in namespace n of a cannot be restored.
              runbook: docs/monitoring.md#embankcheckpointdamaged

  - name: one store has drives that share a disk, one a drive on the root disk, and one neither
    interval: 1m
    input_series:
      - {series: 'embank_losses_survived{job="shared", instance="0"}', values: 2x20}
      - {series: 'embank_disk_losses_survived{job="shared", instance="0"}', values: 1x20}
      - {series: 'embank_displaced_drives{job="displaced", instance="1"}', values: 1x20}
      - {series: 'embank_losses_survived{job="apart", instance="2"}', values: 2x20}
      - {series: 'embank_disk_losses_survived{job="apart", instance="2"}', values: 2x20}
      - {series: 'embank_displaced_drives{job="apart", instance="2"}', values: 0x20}
    alert_rule_test:
      - alertname: EmbankDrivesShareDisks
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: shared}
            exp_annotations:
              summary: Some drives of shared have no disk of their own.
              runbook: docs/monitoring.md#embankdrivessharedisks
          - exp_labels: {severity: warning, job: displaced}
            exp_annotations:
              summary: Some drives of displaced have no disk of their own.
              runbook: docs/monitoring.md#embankdrivessharedisks

  - name: a disk is nearly full or soon will be, unlike one that is steady or mostly empty
    interval: 1m
    input_series:
      - {series: 'embank_disk_size_bytes{job="a", instance="full", folder="d"}', values: 1000x60}
      - {series: 'embank_disk_free_bytes{job="a", instance="full", folder="d"}', values: 50x60}
      - {series: 'embank_disk_size_bytes{job="a", instance="soon", folder="d"}', values: 1000x60}
      - {series: 'embank_disk_free_bytes{job="a", instance="soon", folder="d"}', values: 360-1x60}
      - {series: 'embank_disk_size_bytes{job="a", instance="steady", folder="d"}', values: 1000x60}
      - {series: 'embank_disk_free_bytes{job="a", instance="steady", folder="d"}', values: 200x60}
      - {series: 'embank_disk_size_bytes{job="a", instance="empty", folder="d"}', values: 1000x60}
      - {series: 'embank_disk_free_bytes{job="a", instance="empty", folder="d"}', values: 990-5x60}
    alert_rule_test:
      - alertname: EmbankDiskFilling
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: full}
            exp_annotations:
              summary: A disk of server full of a is filling, with 5% free.
              runbook: docs/monitoring.md#embankdiskfilling
          - exp_labels: {severity: warning, job: a, instance: soon}
            exp_annotations:
              summary: A disk of server soon of a is filling, with 30% free.
              runbook: docs/monitoring.md#embankdiskfilling

  - name: checkpoints are daily, have stopped, or were never taken
    interval: 5m
    input_series:
      - {series: 'embank_checkpoint_timestamp_seconds{job="a", namespace="daily"}', values: 0x288 86400x40}
      - {series: 'embank_checkpoint_timestamp_seconds{job="a", namespace="stopped"}', values: 0x330}
      - {series: 'embank_checkpoints{job="a", namespace="stopped"}', values: 1x330}
      - {series: 'embank_table_rows{job="a", namespace="stopped", table="t"}', values: 9x330}
      - {series: 'embank_checkpoints{job="a", namespace="never"}', values: 0x330}
      - {series: 'embank_table_rows{job="a", namespace="never", table="t"}', values: 9x330}
      - {series: 'embank_checkpoints{job="a", namespace="young"}', values: 0x330}
      - {series: 'embank_table_rows{job="a", namespace="young", table="t"}', values: 0x100 9x230}
    alert_rule_test:
      - {alertname: EmbankCheckpointStale, eval_time: 25h}
      - alertname: EmbankCheckpointStale
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, job: a, namespace: stopped}
            exp_annotations:
              summary: The newest checkpoint of namespace stopped in a is 1d 3h 0m 0s old.
              runbook: docs/monitoring.md#embankcheckpointstale
      - alertname: EmbankCheckpointMissing
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, job: a, namespace: never}
            exp_annotations:
              summary: Namespace never in a has had rows for over a day, and has no checkpoint.
              runbook: docs/monitoring.md#embankcheckpointmissing

  - name: one rejected gradient alerts for a while, and a bad lookup does not
    interval: 1m
    input_series:
      - {series: 'embank_call_errors_total{job="a", method="Update", code="INVALID_ARGUMENT"}', values: 0x5 1x30}
      - {series: 'embank_call_errors_total{job="b", method="Lookup", code="INVALID_ARGUMENT"}', values: 0+1x35}
    alert_rule_test:
      - alertname: EmbankGradientsRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: a has rejected updates, such as gradients that are not finite.
              runbook: docs/monitoring.md#embankgradientsrejected
      - {alertname: EmbankGradientsRejected, eval_time: 30m}

  - name: skipped steps alert when they rise, and not when they move with a shard
    interval: 1m
    input_series:
      - {series: 'embank_table_skipped_steps_total{job="a", instance="0", namespace="n", table="moved"}', values: 7x24 0x35}
      - {series: 'embank_table_skipped_steps_total{job="a", instance="1", namespace="n", table="moved"}', values: 0x25 7x34}
      - {series: 'embank_table_skipped_steps_total{job="a", instance="0", namespace="n", table="t"}', values: 3x24 4x35}
    alert_rule_test:
      - alertname: EmbankStepsSkipped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, namespace: "n", table: t}
            exp_annotations:
              summary: >-
                Steps would have made rows of table t in namespace n of a NaN or infinite, and were
                left out.
              runbook: docs/monitoring.md#embankstepsskipped
      - {alertname: EmbankStepsSkipped, eval_time: 45m}

  - name: lookups are slow, updates are fast, and rounds may wait
    interval: 1m
    input_series:
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="Lookup", le="0.25"}', values: 0+98x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="Lookup", le="1"}', values: 0+100x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="Lookup", le="+Inf"}', values: 0+100x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="Update", le="0.25"}', values: 0+100x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="Update", le="+Inf"}', values: 0+100x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="UpdateInRound", le="1"}', values: 0x20}
      - {series: 'embank_call_duration_seconds_bucket{job="a", instance="0", method="UpdateInRound", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: EmbankCallsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: "0", method: Lookup}
            exp_annotations:
              summary: 1% of the Lookup calls on server 0 of a take over 625ms.
              runbook: docs/monitoring.md#embankcallsslow

  - name: calls fail by the server's fault, or by the caller's
    interval: 1m
    input_series:
      - {series: 'embank_calls_total{job="a", instance="0", method="Update"}', values: 0+100x20}
      - {series: 'embank_call_errors_total{job="a", instance="0", method="Update", code="UNAVAILABLE"}', values: 0+10x20}
      - {series: 'embank_calls_total{job="a", instance="1", method="Lookup"}', values: 0+100x20}
      - {series: 'embank_call_errors_total{job="a", instance="1", method="Lookup", code="NOT_FOUND"}', values: 0+50x20}
    alert_rule_test:
      - alertname: EmbankCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: "0"}
            exp_annotations:
              summary: 10% of the calls on server 0 of a fail.
              runbook: docs/monitoring.md#embankcallsfailing

  - name: one follower keeps up, one falls behind, and one dies
    interval: 1m
    input_series:
      - {series: 'embank_follow_lag_seconds{job="a", instance="0"}', values: 0.3x20}
      - {series: 'embank_follow_lag_seconds{job="a", instance="1"}', values: 0+60x20}
      - {series: 'embank_follow_lag_seconds{job="a", instance="2"}', values: 0.3x5 stale}
    alert_rule_test:
      - alertname: EmbankFollowerBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: "1"}
            exp_annotations:
              summary: The copies of follower 1 of a are 20m 0s behind.
              runbook: docs/monitoring.md#embankfollowerbehind
      - alertname: EmbankFollowerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, instance: "2"}
            exp_annotations:
              summary: Follower 2 of a does not answer.
              runbook: docs/monitoring.md#embankfollowerdown
