# Each alert has an entry of the same name in docs/monitoring.md.
#
# Targets have job="standpipe". Where one Prometheus watches several deployments, they also have a
# `deployment` label, which every rule keeps.
#
# A counter appears with its first increment, which `increase` cannot see. So a count over N
# seconds is written `(X_total and time() - X_created < N) or increase(X_total[N])`: all of a
# series that is younger than that, and the increase of any other.
groups:
  - name: standpipe-processes
    rules:
      - alert: StandpipeDown
        # A stopped pod or container vanishes from `up`, so the rule remembers who was there.
        expr: |
          (
            group by (deployment) (last_over_time(up{job="standpipe"}[6h]))
            or group(absent(last_over_time(up{job="standpipe"}[6h])))
          )
          unless on (deployment) up{job="standpipe"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No Standpipe process can be scraped.
          runbook: docs/monitoring.md#standpipedown

      - alert: StandpipeTargetDown
        expr: |
          group by (deployment, instance) (up{job="standpipe"} == 0)
          and on (deployment) up{job="standpipe"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook: docs/monitoring.md#standpipetargetdown

      - alert: StandpipeRoleMissing
        expr: |
          group by (deployment, role) (
            label_replace(up{job="standpipe"} == 1, "role", "firehose", "", "")
            or label_replace(up{job="standpipe"} == 1, "role", "hosts", "", "")
            or label_replace(up{job="standpipe"} == 1, "role", "identity", "", "")
            or label_replace(up{job="standpipe"} == 1, "role", "repos", "", "")
            or label_replace(up{job="standpipe"} == 1, "role", "gateway", "", "")
          )
          unless on (deployment, role) (
            standpipe_role_partitions
            or label_replace(standpipe_channel_sockets, "role", "gateway", "", "")
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.role }} process is running."
          runbook: docs/monitoring.md#standpiperolemissing

      - alert: StandpipePartitionsUnowned
        expr: |
          max by (deployment, role) (standpipe_role_partitions)
          - (
            sum by (deployment, role) (standpipe_partitions{state=~"active|restoring"})
            or 0 * max by (deployment, role) (standpipe_role_partitions)
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.role }} has partitions that no worker runs."
          runbook: docs/monitoring.md#standpipepartitionsunowned

      - alert: StandpipeKafkaLoginFailing
        expr: max by (deployment) (standpipe_problems{kind="kafka-login"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: There is no new token that Kafka takes.
          runbook: docs/monitoring.md#standpipekafkaloginfailing

      - alert: StandpipeDiskFilling
        expr: max by (deployment, kind) (standpipe_problems{kind=~"disk-.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A disk is full, or nearly.
          runbook: docs/monitoring.md#standpipediskfilling

      - alert: StandpipeWritesLost
        expr: |
          sum by (deployment, topic) (
            (standpipe_lost_writes_total and time() - standpipe_lost_writes_created < 3600)
            or increase(standpipe_lost_writes_total[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Kafka has lost writes to {{ $labels.topic }}."
          runbook: docs/monitoring.md#standpipewriteslost

      - alert: StandpipeRestoreStalled
        expr: |
          sum by (deployment, role) (standpipe_partitions{state="restoring"}) > 0
          unless on (deployment, role)
          delta(standpipe_restore_remaining_records[5m]) < 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.role }} has partitions that neither run nor restore."
          runbook: docs/monitoring.md#standpiperestorestalled

      - alert: StandpipeCheckpointsFailing
        expr: |
          sum by (deployment, role) (
            (
              standpipe_checkpoint_failures_total
              and time() - standpipe_checkpoint_failures_created < 300
            )
            or increase(standpipe_checkpoint_failures_total[5m])
          ) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.role }} keeps failing to commit to Kafka."
          runbook: docs/monitoring.md#standpipecheckpointsfailing

      - alert: StandpipePausedLong
        expr: max by (deployment, activity) (standpipe_paused) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.activity }} has been paused for two hours."
          runbook: docs/monitoring.md#standpipepausedlong

  - name: standpipe-keeping-up
    rules:
      - alert: StandpipeSourceDisconnected
        expr: |
          max by (deployment, source) (standpipe_source_connected) == 0
          unless on (deployment) standpipe_paused{activity="firehose"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "There is no stream from {{ $labels.source }}."
          runbook: docs/monitoring.md#standpipesourcedisconnected

      - alert: StandpipeSourceLagging
        expr: |
          max by (deployment, source) (standpipe_source_lag_seconds) > 300
          and on (deployment, source) standpipe_source_connected == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Frames from {{ $labels.source }} arrive {{ $value | humanizeDuration }} late."
          runbook: docs/monitoring.md#standpipesourcelagging

      - alert: StandpipeSourceSilent
        # Only for a source that was busy: a small PDS may be quiet for days.
        expr: |
          sum by (deployment, source) (rate(standpipe_frames_total[6h])) > 1
          and on (deployment, source) standpipe_source_connected == 1
          unless on (deployment, source) rate(standpipe_frames_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} answers pings, but its frames have stopped."
          runbook: docs/monitoring.md#standpipesourcesilent

      - alert: StandpipeReplayWindowClosing
        expr: |
          min by (deployment, source) (standpipe_source_replay_window_seconds)
          < max by (deployment, source) (standpipe_source_lag_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.source }} can replay for {{ $value | humanizeDuration }} more."
          runbook: docs/monitoring.md#standpipereplaywindowclosing

      - alert: StandpipeStageLagging
        expr: max by (deployment, topic) (standpipe_stage_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait {{ $value | humanizeDuration }} in {{ $labels.topic }}."
          runbook: docs/monitoring.md#standpipestagelagging

      - alert: StandpipeTimersLate
        expr: max by (deployment, role) (standpipe_timer_delay_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Timers of {{ $labels.role }} run {{ $value | humanizeDuration }} late."
          runbook: docs/monitoring.md#standpipetimerslate

      - alert: StandpipeMessagesOvertaken
        expr: |
          sum by (deployment, topic) (
            (standpipe_overtaken_total and time() - standpipe_overtaken_created < 3600)
            or increase(standpipe_overtaken_total[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "Retention removed unread messages from {{ $labels.topic }}."
          runbook: docs/monitoring.md#standpipemessagesovertaken

      - alert: StandpipeSweepsRepeating
        expr: |
          sum by (deployment, reason) (
            (standpipe_sweeps_total and time() - standpipe_sweeps_created < 3600)
            or increase(standpipe_sweeps_total[1h])
          ) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sweeps keep starting: {{ $labels.reason }}."
          runbook: docs/monitoring.md#standpipesweepsrepeating

  - name: standpipe-backfill
    rules:
      - alert: StandpipeBackfillStalled
        expr: |
          sum by (deployment) (standpipe_repos{state=~"discovered|pending|syncing"}) > 0
          unless on (deployment) rate(standpipe_events_total{kind=~"backfill|synced"}[15m]) > 0
          unless on (deployment) rate(standpipe_signal_checks_total[15m]) > 0
          unless on (deployment) standpipe_paused{activity=~"backfill|crawl"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repos await their backfill, and none advances."
          runbook: docs/monitoring.md#standpipebackfillstalled

      - alert: StandpipeListingStalled
        expr: |
          sum by (deployment, state) (
            standpipe_listings{state!~"resting|not-served|paused"}
          ) > 0
          unless on (deployment) rate(standpipe_listed_total[30m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nothing is being listed, and some listings are in state {{ $labels.state }}."
          runbook: docs/monitoring.md#standpipelistingstalled

      - alert: StandpipeExportsBlocked
        expr: |
          max by (deployment, reason) (standpipe_exports_paused) == 1
          unless on (deployment) rate(standpipe_export_bytes_total[10m]) > 0
          unless on (deployment) standpipe_paused{activity="backfill"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No export is being downloaded: {{ $labels.reason }}."
          runbook: docs/monitoring.md#standpipeexportsblocked

      - alert: StandpipeQueueStuck
        # `retry` holds failed repos for good, and `handles` is long after a large backfill.
        expr: |
          max by (deployment, queue) (standpipe_queue_oldest_seconds{queue!~"retry|handles"}) > 7200
          unless on (deployment) standpipe_paused{activity=~"backfill|crawl"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An item has waited {{ $value | humanizeDuration }} in {{ $labels.queue }}."
          runbook: docs/monitoring.md#standpipequeuestuck

      - alert: StandpipeDirectoryBlocked
        expr: max by (deployment) (standpipe_directory_blocked) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The PLC directory is down or asks for a pause, so DIDs are not resolved.
          runbook: docs/monitoring.md#standpipedirectoryblocked

      - alert: StandpipeHandlesStalled
        expr: |
          sum by (deployment) (standpipe_queue_depth{queue="handles"}) > 0
          unless on (deployment) rate(standpipe_handle_checks_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} handles await a check, and none gets one."
          runbook: docs/monitoring.md#standpipehandlesstalled

  - name: standpipe-failures
    rules:
      - alert: StandpipeHandlerErrors
        expr: |
          sum by (deployment, role) (
            (
              standpipe_dead_letters_total{reason=~"handler-error|unknown-timer"}
              and time() - standpipe_dead_letters_created < 3600
            )
            or increase(standpipe_dead_letters_total{reason=~"handler-error|unknown-timer"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} met an input that its code could not handle."
          runbook: docs/monitoring.md#standpipehandlererrors

      - alert: StandpipeManyDeadLetters
        expr: |
          sum by (deployment, reason) (
            (standpipe_dead_letters_total and time() - standpipe_dead_letters_created < 900)
            or increase(standpipe_dead_letters_total[15m])
          ) > 1000
        labels: {severity: warning}
        annotations:
          summary: "Over 1,000 inputs were refused in 15 minutes: {{ $labels.reason }}."
          runbook: docs/monitoring.md#standpipemanydeadletters

      - alert: StandpipeProblemLasting
        # The kinds that no other alert covers.
        expr: |
          max by (deployment, kind) (
            standpipe_problems{kind=~"broker-clocks|open-transaction|subscribe-stalled|where-fails"}
            or standpipe_problems{kind=~"jetstream-busy|no-live-source|proxy-down|source-gaps"}
            or standpipe_problems{kind=~"no-directory|plc-export-stuck|too-many-collections"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The status has named a problem for 15 minutes: {{ $labels.kind }}."
          runbook: docs/monitoring.md#standpipeproblemlasting

      - alert: StandpipeReposFailed
        expr: sum by (deployment) (standpipe_repos{state="failed"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} repos have used up their attempts."
          runbook: docs/monitoring.md#standpipereposfailed

      - alert: StandpipeHostsTroubled
        expr: sum by (deployment, state) (standpipe_troubled_hosts{state!="healthy"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} hosts are {{ $labels.state }}."
          runbook: docs/monitoring.md#standpipehoststroubled

  - name: standpipe-delivery
    rules:
      - alert: StandpipeEventsUnacked
        expr: max by (deployment) (standpipe_unacked_oldest_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An event has had no ack for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#standpipeeventsunacked

      - alert: StandpipeDeliveryStalled
        # Every gateway replica reports the whole backlog.
        expr: |
          max by (deployment) (standpipe_delivery_backlog_events) > 0
          unless on (deployment) rate(standpipe_delivered_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value }} events await a consumer, and none is delivered."
          runbook: docs/monitoring.md#standpipedeliverystalled

      - alert: StandpipeWebhookFailing
        expr: |
          sum by (deployment) (rate(standpipe_webhook_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook keeps failing.
          runbook: docs/monitoring.md#standpipewebhookfailing

      - alert: StandpipeGroupFallingBehind
        expr: max by (deployment, group) (standpipe_group_tombstone_life_used) > 0.25
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is behind by {{ $value | humanizePercentage }} of the time that deletes are kept."
          runbook: docs/monitoring.md#standpipegroupfallingbehind

      - alert: StandpipeDatabaseStalled
        expr: |
          max by (deployment, kind) (
            standpipe_problems{kind=~"database-.*", kind!~"database-(behind|refilling|validating)"}
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The database is not being written: {{ $labels.kind }}."
          runbook: docs/monitoring.md#standpipedatabasestalled

      - alert: StandpipeDatabaseLagging
        expr: |
          max by (deployment) (standpipe_database_lag_seconds) > 300
          and on (deployment) standpipe_database_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database has been behind for {{ $value | humanizeDuration }}."
          runbook: docs/monitoring.md#standpipedatabaselagging
