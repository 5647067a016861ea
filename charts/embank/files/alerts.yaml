# Prometheus rules for Embank. docs/monitoring.md has a runbook entry for each.
#
# `job` stands for one store or cluster, and may have any name. `namespace` is used only on series
# where it is Embank's own, so a target that has such a label must be scraped with `honor_labels`.
groups:
  - name: embank-availability
    rules:
      - alert: EmbankServerDown
        expr: up == 0 and on (job) last_over_time(embank_build_info[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Server {{ $labels.instance }} of {{ $labels.job }} does not answer scrapes."
          runbook: docs/monitoring.md#embankserverdown

      - alert: EmbankGone
        expr: group by (job) (last_over_time(embank_build_info[1d])) unless on (job) up
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has no server left to scrape."
          runbook: docs/monitoring.md#embankgone

      - alert: EmbankNotReady
        expr: embank_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Server {{ $labels.instance }} of {{ $labels.job }} runs but takes no calls."
          runbook: docs/monitoring.md#embanknotready

      - alert: EmbankShardsUnavailable
        expr: |
          max by (job, namespace) (embank_shards)
            - sum by (job, namespace) (embank_shard_healthy or 0 * embank_shards) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            Shards of namespace {{ $labels.namespace }} in {{ $labels.job }} have no server or
            cannot write: {{ $value }}.
          runbook: docs/monitoring.md#embankshardsunavailable

  - name: embank-durability
    rules:
      - alert: EmbankDriveLeftOut
        expr: max by (job, drive) (embank_drive_state{state!~"ok|healing|draining"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.job }} is left out."
          runbook: docs/monitoring.md#embankdriveleftout

      - alert: EmbankRedundancyReduced
        expr: 0 < min by (job) (embank_losses_survived) < max by (job) (embank_parity_drives)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The number of losses that {{ $labels.job }} survives is down to {{ $value }}."
          runbook: docs/monitoring.md#embankredundancyreduced

      - alert: EmbankRedundancyLost
        expr: min by (job) (embank_losses_survived) == 0 and max by (job) (embank_parity_drives) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} may not survive the loss of one more drive or server."
          runbook: docs/monitoring.md#embankredundancylost

      - alert: EmbankDrivesShareDisks
        expr: |
          max by (job) (embank_displaced_drives) > 0
            or min by (job) (embank_disk_losses_survived) < min by (job) (embank_losses_survived)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Some drives of {{ $labels.job }} have no disk of their own."
          runbook: docs/monitoring.md#embankdrivessharedisks

      # Every server of a cluster knows of every lost file.
      - alert: EmbankFilesLost
        expr: max by (job) (embank_lost_files) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Files of {{ $labels.job }} are damaged beyond their parity: {{ $value }}."
          runbook: docs/monitoring.md#embankfileslost

      - alert: EmbankTableDamaged
        expr: max by (job, namespace, table) (embank_table_damaged) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            Table {{ $labels.table }} in namespace {{ $labels.namespace }} of {{ $labels.job }} may
            have rows that cannot be read.
          runbook: docs/monitoring.md#embanktabledamaged

      - alert: EmbankCheckpointDamaged
        expr: max by (job, namespace, checkpoint) (embank_checkpoint_damaged) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            Checkpoint {{ $labels.checkpoint }} in namespace {{ $labels.namespace }} of
            {{ $labels.job }} cannot be restored.
          runbook: docs/monitoring.md#embankcheckpointdamaged

      - alert: EmbankWorkingCopyDamaged
        expr: |
          embank_damaged_working_copies > 0
            or increase(embank_working_copy_rebuilds_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            Server {{ $labels.instance }} of {{ $labels.job }} has found damage on the disk of its
            working copies.
          runbook: docs/monitoring.md#embankworkingcopydamaged

      # Compactions make the free space swing, so the trend counts only on a mostly full disk.
      - alert: EmbankDiskFilling
        expr: |
          min without (folder) (
            embank_disk_free_bytes / embank_disk_size_bytes < 0.1
            or
            embank_disk_free_bytes / embank_disk_size_bytes < 0.4
              and predict_linear(embank_disk_free_bytes[1h], 6 * 3600) < 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            A disk of server {{ $labels.instance }} of {{ $labels.job }} is filling, with
            {{ $value | humanizePercentage }} free.
          runbook: docs/monitoring.md#embankdiskfilling

      - alert: EmbankUpdatesRefused
        expr: embank_writable == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            Server {{ $labels.instance }} of {{ $labels.job }} refuses updates for lack of space or
            of drives.
          runbook: docs/monitoring.md#embankupdatesrefused

      # 26 hours leave a daily checkpoint two hours to finish.
      - alert: EmbankCheckpointStale
        expr: time() - max by (job, namespace) (embank_checkpoint_timestamp_seconds) > 26 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The newest checkpoint of namespace {{ $labels.namespace }} in {{ $labels.job }} is
            {{ $value | humanizeDuration }} old.
          runbook: docs/monitoring.md#embankcheckpointstale

      - alert: EmbankCheckpointMissing
        expr: |
          max by (job, namespace) (embank_checkpoints) == 0
            and sum by (job, namespace) (embank_table_rows offset 26h) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Namespace {{ $labels.namespace }} in {{ $labels.job }} has had rows for over a day, and
            has no checkpoint.
          runbook: docs/monitoring.md#embankcheckpointmissing

  - name: embank-training
    rules:
      - alert: EmbankGradientsRejected
        expr: |
          sum by (job) (
            increase(
              embank_call_errors_total{method=~"Update|UpdateInRound", code="INVALID_ARGUMENT"}[15m]
            )
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has rejected updates, such as gradients that are not finite."
          runbook: docs/monitoring.md#embankgradientsrejected

      # The count moves between servers with its shards, so only the sum over them tells a rise,
      # and only one that lasts longer than a move.
      - alert: EmbankStepsSkipped
        expr: |
          sum by (job, namespace, table) (embank_table_skipped_steps_total)
            > sum by (job, namespace, table) (embank_table_skipped_steps_total offset 20m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Steps would have made rows of table {{ $labels.table }} in namespace
            {{ $labels.namespace }} of {{ $labels.job }} NaN or infinite, and were left out.
          runbook: docs/monitoring.md#embankstepsskipped

      # UpdateInRound is left out, since it waits for the slowest replica.
      - alert: EmbankCallsSlow
        expr: |
          histogram_quantile(
            0.99,
            rate(embank_call_duration_seconds_bucket{method=~"Lookup|Update"}[5m])
          ) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            1% of the {{ $labels.method }} calls on server {{ $labels.instance }} of
            {{ $labels.job }} take over {{ $value | humanizeDuration }}.
          runbook: docs/monitoring.md#embankcallsslow

      - alert: EmbankCallsFailing
        expr: |
          sum without (method, code) (
            rate(embank_call_errors_total{
              code=~"UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|DATA_LOSS|INTERNAL"
            }[5m])
          ) / sum without (method) (rate(embank_calls_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the calls on server {{ $labels.instance }} of
            {{ $labels.job }} fail.
          runbook: docs/monitoring.md#embankcallsfailing

      - alert: EmbankFollowerBehind
        expr: embank_follow_lag_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The copies of follower {{ $labels.instance }} of {{ $labels.job }} are
            {{ $value | humanizeDuration }} behind.
          runbook: docs/monitoring.md#embankfollowerbehind

      - alert: EmbankFollowerDown
        expr: |
          max by (job, instance) (max_over_time(embank_follow_lag_seconds[1h]))
            unless on (job, instance) embank_follow_lag_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Follower {{ $labels.instance }} of {{ $labels.job }} does not answer.
          runbook: docs/monitoring.md#embankfollowerdown
