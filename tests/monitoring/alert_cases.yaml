# For `promtool test rules`. In most cases the deployment `a` is in trouble, and the others show
# what must not fire. Samples are a minute apart, from time 0.
rule_files: [../../helm/standpipe/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a deployment that fails its scrapes or vanishes is down
    interval: 1m
    input_series:
      - series: up{job="standpipe", deployment="a", instance="x"}
        values: 1x5 0x20
      - series: up{job="standpipe", deployment="b", instance="y"}
        values: 1x5 stale
      - series: up{job="standpipe", deployment="c", instance="x"}
        values: 1x25
      - series: up{job="standpipe", deployment="c", instance="y"}
        values: 0x25
    alert_rule_test:
      - {eval_time: 7m, alertname: StandpipeDown, exp_alerts: []}
      - eval_time: 12m
        alertname: StandpipeDown
        exp_alerts:
          - exp_labels: {deployment: a, severity: critical}
            exp_annotations:
              summary: No Standpipe process can be scraped.
              runbook: docs/monitoring.md#standpipedown
          - exp_labels: {deployment: b, severity: critical}
            exp_annotations:
              summary: No Standpipe process can be scraped.
              runbook: docs/monitoring.md#standpipedown

  - name: a Prometheus that never found a target says so
    interval: 1m
    input_series: []
    alert_rule_test:
      - {eval_time: 1m, alertname: StandpipeDown, exp_alerts: []}
      - eval_time: 5m
        alertname: StandpipeDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Standpipe process can be scraped.
              runbook: docs/monitoring.md#standpipedown

  - name: one deployment needs no label of its own
    interval: 1m
    input_series:
      - series: up{job="standpipe", instance="x"}
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeDown, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Standpipe process can be scraped.
              runbook: docs/monitoring.md#standpipedown

  - name: one target is down among others
    interval: 1m
    input_series:
      - series: up{job="standpipe", deployment="a", instance="x"}
        values: 0x20
      - series: up{job="standpipe", deployment="a", instance="y"}
        values: 1x20
      - series: up{job="standpipe", deployment="b", instance="x"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: StandpipeTargetDown, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeTargetDown
        exp_alerts:
          - exp_labels: {deployment: a, instance: x, severity: warning}
            exp_annotations:
              summary: x cannot be scraped.
              runbook: docs/monitoring.md#standpipetargetdown

  - name: a role has stopped or never started, however it is scraped
    interval: 1m
    input_series:
      - series: up{job="standpipe", deployment="a", instance="x"}
        values: 1x20
      - series: standpipe_role_partitions{deployment="a", role="firehose", instance="x"}
        values: 1x20
      - series: standpipe_role_partitions{deployment="a", role="hosts", instance="y"}
        values: 4x20
      - series: standpipe_role_partitions{deployment="a", role="repos", instance="z"}
        values: 4x5 stale
      - series: up{job="standpipe", deployment="b", instance="x"}
        values: 1x20
      - series: standpipe_role_partitions{deployment="b", role="firehose", worker="firehose-0"}
        values: 1x20
      - series: standpipe_role_partitions{deployment="b", role="hosts", worker="hosts-0"}
        values: 4x20
      - series: standpipe_role_partitions{deployment="b", role="identity", worker="identity-0"}
        values: 2x20
      - series: standpipe_role_partitions{deployment="b", role="repos", worker="repos-0"}
        values: 4x20
      - series: standpipe_channel_sockets{deployment="b", role="gateway", worker="gateway-0"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipeRoleMissing, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeRoleMissing
        exp_alerts:
          - exp_labels: {deployment: a, role: identity, severity: critical}
            exp_annotations:
              summary: No identity process is running.
              runbook: docs/monitoring.md#standpiperolemissing
          - exp_labels: {deployment: a, role: repos, severity: critical}
            exp_annotations:
              summary: No repos process is running.
              runbook: docs/monitoring.md#standpiperolemissing
          - exp_labels: {deployment: a, role: gateway, severity: critical}
            exp_annotations:
              summary: No gateway process is running.
              runbook: docs/monitoring.md#standpiperolemissing

  - name: standbys do not count as owners, and restoring workers do
    interval: 1m
    input_series:
      - series: standpipe_role_partitions{deployment="a", role="repos"}
        values: 4x20
      - series: standpipe_partitions{deployment="a", role="repos", state="active"}
        values: 2x20
      - series: standpipe_partitions{deployment="a", role="repos", state="standby"}
        values: 2x20
      - series: standpipe_role_partitions{deployment="a", role="hosts"}
        values: 4x20
      - series: standpipe_role_partitions{deployment="b", role="repos", instance="x"}
        values: 4x20
      - series: standpipe_role_partitions{deployment="b", role="repos", instance="y"}
        values: 4x20
      - series: standpipe_partitions{deployment="b", role="repos", state="active", instance="x"}
        values: 2x20
      - series: standpipe_partitions{deployment="b", role="repos", state="restoring", instance="y"}
        values: 2x20
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipePartitionsUnowned, exp_alerts: []}
      - eval_time: 10m
        alertname: StandpipePartitionsUnowned
        exp_alerts:
          - exp_labels: {deployment: a, role: hosts, severity: critical}
            exp_annotations:
              summary: hosts has partitions that no worker runs.
              runbook: docs/monitoring.md#standpipepartitionsunowned
          - exp_labels: {deployment: a, role: repos, severity: critical}
            exp_annotations:
              summary: repos has partitions that no worker runs.
              runbook: docs/monitoring.md#standpipepartitionsunowned

  - name: a long restore is fine while it advances
    interval: 1m
    input_series:
      - series: standpipe_partitions{deployment="a", role="repos", state="restoring"}
        values: 1x30
      - series: standpipe_restore_remaining_records{deployment="a", role="repos"}
        values: 900-100x5 400x24
      - series: standpipe_partitions{deployment="b", role="repos", state="restoring"}
        values: 1x30
      - series: standpipe_restore_remaining_records{deployment="b", role="repos"}
        values: 9000-100x30
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeRestoreStalled, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeRestoreStalled
        exp_alerts:
          - exp_labels: {deployment: a, role: repos, severity: critical}
            exp_annotations:
              summary: repos has partitions that neither run nor restore.
              runbook: docs/monitoring.md#standpiperestorestalled

  - name: one failed checkpoint is no trouble
    interval: 1m
    input_series:
      - series: standpipe_checkpoint_failures_total{deployment="a", role="repos"}
        values: 1+1x20
      - series: standpipe_checkpoint_failures_created{deployment="a", role="repos"}
        values: 0x20
      - series: standpipe_checkpoint_failures_total{deployment="b", role="repos"}
        values: 0 0 1x18
      - series: standpipe_checkpoint_failures_created{deployment="b", role="repos"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeCheckpointsFailing, exp_alerts: []}
      - eval_time: 13m
        alertname: StandpipeCheckpointsFailing
        exp_alerts:
          - exp_labels: {deployment: a, role: repos, severity: critical}
            exp_annotations:
              summary: repos keeps failing to commit to Kafka.
              runbook: docs/monitoring.md#standpipecheckpointsfailing

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - series: standpipe_paused{deployment="a", activity="crawl"}
        values: 1x130
      - series: standpipe_paused{deployment="b", activity="crawl"}
        values: 1x60 0x70
    alert_rule_test:
      - {eval_time: 110m, alertname: StandpipePausedLong, exp_alerts: []}
      - eval_time: 125m
        alertname: StandpipePausedLong
        exp_alerts:
          - exp_labels: {deployment: a, activity: crawl, severity: warning}
            exp_annotations:
              summary: The crawl has been paused for two hours.
              runbook: docs/monitoring.md#standpipepausedlong

  - name: a stream is closed, and not by a pause
    interval: 1m
    input_series:
      - series: standpipe_source_connected{deployment="a", source="relay"}
        values: 0x20
      - series: standpipe_paused{deployment="a", activity="crawl"}
        values: 1x20
      - series: standpipe_source_connected{deployment="b", source="relay"}
        values: 0x20
      - series: standpipe_paused{deployment="b", activity="firehose"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipeSourceDisconnected, exp_alerts: []}
      - eval_time: 10m
        alertname: StandpipeSourceDisconnected
        exp_alerts:
          - exp_labels: {deployment: a, source: relay, severity: critical}
            exp_annotations:
              summary: There is no stream from relay.
              runbook: docs/monitoring.md#standpipesourcedisconnected

  - name: an open stream is far behind
    interval: 1m
    input_series:
      - series: standpipe_source_lag_seconds{deployment="a", source="relay"}
        values: 600x20
      - series: standpipe_source_connected{deployment="a", source="relay"}
        values: 1x20
      - series: standpipe_source_lag_seconds{deployment="b", source="relay"}
        values: 600x20
      - series: standpipe_source_connected{deployment="b", source="relay"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeSourceLagging, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeSourceLagging
        exp_alerts:
          - exp_labels: {deployment: a, source: relay, severity: warning}
            exp_annotations:
              summary: Frames from relay arrive 10m 0s late.
              runbook: docs/monitoring.md#standpipesourcelagging

  - name: a busy source falls silent, unlike one that was always quiet
    interval: 1m
    input_series:
      - series: standpipe_frames_total{deployment="a", source="relay", type="commit"}
        values: 0+6000x60 360000x30
      - series: standpipe_frames_total{deployment="a", source="pds", type="commit"}
        values: 0+1x60 60x30
      - series: standpipe_source_connected{deployment="a", source="relay"}
        values: 1x90
      - series: standpipe_source_connected{deployment="a", source="pds"}
        values: 1x90
      - series: standpipe_frames_total{deployment="b", source="relay", type="commit"}
        values: 0+6000x90
      - series: standpipe_source_connected{deployment="b", source="relay"}
        values: 1x90
    alert_rule_test:
      - {eval_time: 65m, alertname: StandpipeSourceSilent, exp_alerts: []}
      - eval_time: 75m
        alertname: StandpipeSourceSilent
        exp_alerts:
          - exp_labels: {deployment: a, source: relay, severity: warning}
            exp_annotations:
              summary: relay answers pings, but its frames have stopped.
              runbook: docs/monitoring.md#standpipesourcesilent

  - name: half of the window is spent, whatever its length
    interval: 1m
    input_series:
      - series: standpipe_source_lag_seconds{deployment="a", source="relay"}
        values: 252000x10
      - series: standpipe_source_replay_window_seconds{deployment="a", source="relay"}
        values: 7200x10
      - series: standpipe_source_lag_seconds{deployment="b", source="relay"}
        values: 2x10
      - series: standpipe_source_replay_window_seconds{deployment="b", source="relay"}
        values: 3598x10
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipeReplayWindowClosing, exp_alerts: []}
      - eval_time: 10m
        alertname: StandpipeReplayWindowClosing
        exp_alerts:
          - exp_labels: {deployment: a, source: relay, severity: critical}
            exp_annotations:
              summary: relay can replay for 2h 0m 0s more.
              runbook: docs/monitoring.md#standpipereplaywindowclosing

  - name: one worker of two is behind
    interval: 1m
    input_series:
      - series: standpipe_stage_lag_seconds{deployment="a", topic="frames", instance="x"}
        values: 600x20
      - series: standpipe_stage_lag_seconds{deployment="a", topic="frames", instance="y"}
        values: 0x20
      - series: standpipe_stage_lag_seconds{deployment="b", topic="frames"}
        values: 600x5 1x15
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeStageLagging, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeStageLagging
        exp_alerts:
          - exp_labels: {deployment: a, topic: frames, severity: warning}
            exp_annotations:
              summary: Messages wait 10m 0s in frames.
              runbook: docs/monitoring.md#standpipestagelagging

  - name: timers are overdue
    interval: 1m
    input_series:
      - series: standpipe_timer_delay_seconds{deployment="a", role="repos"}
        values: 600x20
      - series: standpipe_timer_delay_seconds{deployment="b", role="repos"}
        values: 2x20
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeTimersLate, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeTimersLate
        exp_alerts:
          - exp_labels: {deployment: a, role: repos, severity: warning}
            exp_annotations:
              summary: Timers of repos run 10m 0s late.
              runbook: docs/monitoring.md#standpipetimerslate

  - name: a counter fires whether it appears at 1 or rises, and not for old counts
    interval: 1m
    input_series:
      - series: standpipe_overtaken_total{deployment="a", topic="frames"}
        values: _x10 1x80
      - series: standpipe_overtaken_created{deployment="a", topic="frames"}
        values: _x10 590x80
      - series: standpipe_overtaken_total{deployment="b", topic="frames"}
        values: 0x9 1x80
      - series: standpipe_overtaken_created{deployment="b", topic="frames"}
        values: -9000x90
      - series: standpipe_overtaken_total{deployment="c", topic="frames"}
        values: _x10 7x80
      - series: standpipe_overtaken_created{deployment="c", topic="frames"}
        values: _x10 -9000x80
      - series: standpipe_overtaken_total{deployment="d", topic="frames"}
        values: 0x90
      - series: standpipe_overtaken_created{deployment="d", topic="frames"}
        values: 0x90
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeMessagesOvertaken, exp_alerts: []}
      - eval_time: 11m
        alertname: StandpipeMessagesOvertaken
        exp_alerts:
          - exp_labels: {deployment: a, topic: frames, severity: warning}
            exp_annotations:
              summary: Retention removed unread messages from frames.
              runbook: docs/monitoring.md#standpipemessagesovertaken
          - exp_labels: {deployment: b, topic: frames, severity: warning}
            exp_annotations:
              summary: Retention removed unread messages from frames.
              runbook: docs/monitoring.md#standpipemessagesovertaken
      - {eval_time: 80m, alertname: StandpipeMessagesOvertaken, exp_alerts: []}

  - name: a few sweeps are normal
    interval: 1m
    input_series:
      - series: standpipe_sweeps_total{deployment="a", reason="sequence-reset"}
        values: 1+1x30
      - series: standpipe_sweeps_created{deployment="a", reason="sequence-reset"}
        values: 0x30
      - series: standpipe_sweeps_total{deployment="b", reason="no-cursor"}
        values: 2x30
      - series: standpipe_sweeps_created{deployment="b", reason="no-cursor"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeSweepsRepeating, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeSweepsRepeating
        exp_alerts:
          - exp_labels: {deployment: a, reason: sequence-reset, severity: warning}
            exp_annotations:
              summary: "Sweeps keep starting: sequence-reset."
              runbook: docs/monitoring.md#standpipesweepsrepeating

  - name: repos wait with no export, no signal check and no pause
    interval: 1m
    input_series:
      - series: standpipe_repos{deployment="a", state="syncing"}
        values: 7x40
      - series: standpipe_events_total{deployment="a", kind="live"}
        values: 0+60x40
      - series: standpipe_events_total{deployment="a", kind="synced"}
        values: 5x40
      - series: standpipe_repos{deployment="b", state="syncing"}
        values: 7x40
      - series: standpipe_events_total{deployment="b", kind="backfill"}
        values: 0+60x40
      - series: standpipe_repos{deployment="c", state="discovered"}
        values: 7x40
      - series: standpipe_signal_checks_total{deployment="c", outcome="no-signal"}
        values: 0+60x40
      - series: standpipe_repos{deployment="d", state="pending"}
        values: 7x40
      - series: standpipe_paused{deployment="d", activity="backfill"}
        values: 1x40
      - series: standpipe_repos{deployment="e", state="active"}
        values: 7x40
    alert_rule_test:
      - {eval_time: 25m, alertname: StandpipeBackfillStalled, exp_alerts: []}
      - eval_time: 35m
        alertname: StandpipeBackfillStalled
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: 7 repos await their backfill, and none advances.
              runbook: docs/monitoring.md#standpipebackfillstalled

  - name: no listing advances, though one has a pass to finish
    interval: 1m
    input_series:
      - series: standpipe_listings{deployment="a", state="retrying"}
        values: 1x70
      - series: standpipe_listed_total{deployment="a", outcome="active"}
        values: 50x70
      - series: standpipe_listings{deployment="b", state="retrying"}
        values: 1x70
      - series: standpipe_listed_total{deployment="b", outcome="active"}
        values: 0+50x70
      - series: standpipe_listings{deployment="c", state="resting"}
        values: 1x70
    alert_rule_test:
      - {eval_time: 55m, alertname: StandpipeListingStalled, exp_alerts: []}
      - eval_time: 65m
        alertname: StandpipeListingStalled
        exp_alerts:
          - exp_labels: {deployment: a, state: retrying, severity: warning}
            exp_annotations:
              summary: Nothing is being listed, and some listings are in state retrying.
              runbook: docs/monitoring.md#standpipelistingstalled

  - name: back-pressure is fine while bytes still come
    interval: 1m
    input_series:
      - series: standpipe_exports_paused{deployment="a", reason="spool-full"}
        values: 1x20
      - series: standpipe_export_bytes_total{deployment="a"}
        values: 500x20
      - series: standpipe_exports_paused{deployment="b", reason="spool-full"}
        values: 1x20
      - series: standpipe_export_bytes_total{deployment="b"}
        values: 0+500x20
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeExportsBlocked, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeExportsBlocked
        exp_alerts:
          - exp_labels: {deployment: a, reason: spool-full, severity: warning}
            exp_annotations:
              summary: "No export is being downloaded: spool-full."
              runbook: docs/monitoring.md#standpipeexportsblocked

  - name: a repair has waited for hours
    interval: 1m
    input_series:
      - series: standpipe_queue_oldest_seconds{deployment="a", queue="resync"}
        values: 10800x10
      - series: standpipe_queue_oldest_seconds{deployment="a", queue="retry"}
        values: 90000x10
      - series: standpipe_queue_oldest_seconds{deployment="b", queue="resync"}
        values: 60x10
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipeQueueStuck, exp_alerts: []}
      - eval_time: 10m
        alertname: StandpipeQueueStuck
        exp_alerts:
          - exp_labels: {deployment: a, queue: resync, severity: warning}
            exp_annotations:
              summary: An item has waited 3h 0m 0s in resync.
              runbook: docs/monitoring.md#standpipequeuestuck

  - name: the directory stays blocked
    interval: 1m
    input_series:
      - series: standpipe_directory_blocked{deployment="a"}
        values: 1x20
      - series: standpipe_directory_blocked{deployment="b"}
        values: 1x3 0x17
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeDirectoryBlocked, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeDirectoryBlocked
        exp_alerts:
          - exp_labels: {deployment: a, severity: critical}
            exp_annotations:
              summary: The PLC directory is down or asks for a pause, so DIDs are not resolved.
              runbook: docs/monitoring.md#standpipedirectoryblocked

  - name: handles wait and none is checked
    interval: 1m
    input_series:
      - series: standpipe_queue_depth{deployment="a", queue="handles"}
        values: 100x40
      - series: standpipe_queue_depth{deployment="b", queue="handles"}
        values: 100x40
      - series: standpipe_handle_checks_total{deployment="b", outcome="resolved"}
        values: 0+100x40
    alert_rule_test:
      - {eval_time: 25m, alertname: StandpipeHandlesStalled, exp_alerts: []}
      - eval_time: 35m
        alertname: StandpipeHandlesStalled
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: 100 handles await a check, and none gets one.
              runbook: docs/monitoring.md#standpipehandlesstalled

  - name: the very first exception in a handler fires
    interval: 1m
    input_series:
      - series: standpipe_dead_letters_total{deployment="a", role="repos", reason="handler-error"}
        values: _x10 1x80
      - series: standpipe_dead_letters_created{deployment="a", role="repos", reason="handler-error"}
        values: _x10 590x80
      - series: standpipe_dead_letters_total{deployment="b", role="repos", reason="bad-signature"}
        values: _x10 1x80
      - series: standpipe_dead_letters_created{deployment="b", role="repos", reason="bad-signature"}
        values: _x10 590x80
    alert_rule_test:
      - {eval_time: 9m, alertname: StandpipeHandlerErrors, exp_alerts: []}
      - eval_time: 11m
        alertname: StandpipeHandlerErrors
        exp_alerts:
          - exp_labels: {deployment: a, role: repos, severity: warning}
            exp_annotations:
              summary: repos met an input that its code could not handle.
              runbook: docs/monitoring.md#standpipehandlererrors
      - {eval_time: 80m, alertname: StandpipeHandlerErrors, exp_alerts: []}

  - name: a burst between two scrapes fires, and a trickle does not
    interval: 1m
    input_series:
      - series: standpipe_dead_letters_total{deployment="a", role="repos", reason="bad-signature"}
        values: _x10 5000x30
      - series: standpipe_dead_letters_created{deployment="a", role="repos", reason="bad-signature"}
        values: _x10 590x30
      - series: standpipe_dead_letters_total{deployment="b", role="repos", reason="bad-signature"}
        values: 5000+5x40
      - series: standpipe_dead_letters_created{deployment="b", role="repos", reason="bad-signature"}
        values: -9000x40
    alert_rule_test:
      - eval_time: 11m
        alertname: StandpipeManyDeadLetters
        exp_alerts:
          - exp_labels: {deployment: a, reason: bad-signature, severity: warning}
            exp_annotations:
              summary: "Over 1,000 inputs were refused in 15 minutes: bad-signature."
              runbook: docs/monitoring.md#standpipemanydeadletters
      - {eval_time: 30m, alertname: StandpipeManyDeadLetters, exp_alerts: []}

  - name: failed repos are summed over workers
    interval: 1m
    input_series:
      - series: standpipe_repos{deployment="a", state="failed", instance="x"}
        values: 1x70
      - series: standpipe_repos{deployment="a", state="failed", instance="y"}
        values: 2x70
      - series: standpipe_repos{deployment="b", state="failed"}
        values: 0x70
    alert_rule_test:
      - {eval_time: 55m, alertname: StandpipeReposFailed, exp_alerts: []}
      - eval_time: 65m
        alertname: StandpipeReposFailed
        exp_alerts:
          - exp_labels: {deployment: a, severity: info}
            exp_annotations:
              summary: 3 repos have used up their attempts.
              runbook: docs/monitoring.md#standpipereposfailed

  - name: hosts stay banned
    interval: 1m
    input_series:
      - series: standpipe_troubled_hosts{deployment="a", state="banned"}
        values: 2x70
      - series: standpipe_troubled_hosts{deployment="b", state="banned"}
        values: 2x10 0x60
    alert_rule_test:
      - {eval_time: 55m, alertname: StandpipeHostsTroubled, exp_alerts: []}
      - eval_time: 65m
        alertname: StandpipeHostsTroubled
        exp_alerts:
          - exp_labels: {deployment: a, state: banned, severity: info}
            exp_annotations:
              summary: 2 hosts are banned.
              runbook: docs/monitoring.md#standpipehoststroubled

  - name: a consumer holds an event
    interval: 1m
    input_series:
      - series: standpipe_unacked_oldest_seconds{deployment="a"}
        values: 0+60x20
      - series: standpipe_unacked_oldest_seconds{deployment="b"}
        values: 3x20
    alert_rule_test:
      - {eval_time: 12m, alertname: StandpipeEventsUnacked, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeEventsUnacked
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: An event has had no ack for 20m 0s.
              runbook: docs/monitoring.md#standpipeeventsunacked

  - name: a backlog has no consumer, and replicas do not double it
    interval: 1m
    input_series:
      - series: standpipe_delivery_backlog_events{deployment="a", instance="x"}
        values: 500x20
      - series: standpipe_delivery_backlog_events{deployment="a", instance="y"}
        values: 500x20
      - series: standpipe_delivery_backlog_events{deployment="b"}
        values: 500x20
      - series: standpipe_delivered_total{deployment="b", channel="channel"}
        values: 0+60x20
      - series: standpipe_delivery_backlog_events{deployment="c"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeDeliveryStalled, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeDeliveryStalled
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: About 500 events await a consumer, and none is delivered.
              runbook: docs/monitoring.md#standpipedeliverystalled

  - name: the webhook fails for long
    interval: 1m
    input_series:
      - series: standpipe_webhook_failures_total{deployment="a"}
        values: 1+5x20
      - series: standpipe_webhook_failures_total{deployment="b"}
        values: 1+5x3 16x17
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeWebhookFailing, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeWebhookFailing
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: The webhook keeps failing.
              runbook: docs/monitoring.md#standpipewebhookfailing

  - name: a group has used a quarter of the tombstones' life
    interval: 1m
    input_series:
      - series: standpipe_group_tombstone_life_used{deployment="a", group="late"}
        values: 0.3x70
      - series: standpipe_group_tombstone_life_used{deployment="a", group="slow"}
        values: 0.1x70
    alert_rule_test:
      - {eval_time: 30m, alertname: StandpipeGroupFallingBehind, exp_alerts: []}
      - eval_time: 70m
        alertname: StandpipeGroupFallingBehind
        exp_alerts:
          - exp_labels: {deployment: a, group: late, severity: warning}
            exp_annotations:
              summary: late is behind by 30% of the time that deletes are kept.
              runbook: docs/monitoring.md#standpipegroupfallingbehind

  - name: a disk fills, and other problems have alerts of their own
    interval: 1m
    input_series:
      - series: standpipe_problems{deployment="a", kind="disk-nearly-full"}
        values: 0x5 1x10
      - series: standpipe_problems{deployment="a", kind="paused"}
        values: 1x15
    alert_rule_test:
      - {eval_time: 8m, alertname: StandpipeDiskFilling, exp_alerts: []}
      - eval_time: 15m
        alertname: StandpipeDiskFilling
        exp_alerts:
          - exp_labels: {deployment: a, kind: disk-nearly-full, severity: warning}
            exp_annotations:
              summary: A disk is full, or nearly.
              runbook: docs/monitoring.md#standpipediskfilling

  - name: lost writes alert for an hour from the first
    interval: 1m
    input_series:
      - series: standpipe_lost_writes_total{deployment="a", topic="events"}
        values: 1x70
      - series: standpipe_lost_writes_created{deployment="a", topic="events"}
        values: 0x70
    alert_rule_test:
      - {eval_time: 70m, alertname: StandpipeWritesLost, exp_alerts: []}
      - eval_time: 5m
        alertname: StandpipeWritesLost
        exp_alerts:
          - exp_labels: {deployment: a, topic: events, severity: warning}
            exp_annotations:
              summary: Kafka has lost writes to events.
              runbook: docs/monitoring.md#standpipewriteslost

  - name: a token server stays away, and another only blinks
    interval: 1m
    input_series:
      - series: standpipe_problems{deployment="a", kind="kafka-login"}
        values: 0x2 1x10
      - series: standpipe_problems{deployment="b", kind="kafka-login"}
        values: 0x8 1 0
    alert_rule_test:
      - {eval_time: 4m, alertname: StandpipeKafkaLoginFailing, exp_alerts: []}
      - eval_time: 9m
        alertname: StandpipeKafkaLoginFailing
        exp_alerts:
          - exp_labels: {deployment: a, severity: critical}
            exp_annotations:
              summary: "There is no new token that Kafka takes."
              runbook: docs/monitoring.md#standpipekafkaloginfailing

  - name: a problem with no alert of its own lasts
    interval: 1m
    input_series:
      - series: standpipe_problems{deployment="a", kind="where-fails"}
        values: 1x20
      - series: standpipe_problems{deployment="a", kind="paused"}
        values: 1x20
      - series: standpipe_problems{deployment="a", kind="proxy-down"}
        values: 1x5 0x15
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeProblemLasting, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeProblemLasting
        exp_alerts:
          - exp_labels: {deployment: a, kind: where-fails, severity: warning}
            exp_annotations:
              summary: "The status has named a problem for 15 minutes: where-fails."
              runbook: docs/monitoring.md#standpipeproblemlasting

  - name: a database is away, and another is only being filled
    interval: 1m
    input_series:
      - series: standpipe_problems{deployment="a", kind="database-away"}
        values: 1x10
      - series: standpipe_problems{deployment="b", kind="database-refilling"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 3m, alertname: StandpipeDatabaseStalled, exp_alerts: []}
      - eval_time: 10m
        alertname: StandpipeDatabaseStalled
        exp_alerts:
          - exp_labels: {deployment: a, kind: database-away, severity: critical}
            exp_annotations:
              summary: "The database is not being written: database-away."
              runbook: docs/monitoring.md#standpipedatabasestalled

  - name: a database that is written lags, and one that is not has another alert
    interval: 1m
    input_series:
      - series: standpipe_database_lag_seconds{deployment="a"}
        values: 600x20
      - series: standpipe_database_up{deployment="a"}
        values: 1x20
      - series: standpipe_database_lag_seconds{deployment="b"}
        values: 600x20
      - series: standpipe_database_up{deployment="b"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 10m, alertname: StandpipeDatabaseLagging, exp_alerts: []}
      - eval_time: 20m
        alertname: StandpipeDatabaseLagging
        exp_alerts:
          - exp_labels: {deployment: a, severity: warning}
            exp_annotations:
              summary: "The database has been behind for 10m 0s."
              runbook: docs/monitoring.md#standpipedatabaselagging
