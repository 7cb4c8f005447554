groups:
  - name: lrpilot-service
    rules:
      - alert: LrpilotDown
        # A target that fails, one that has left service discovery, or no target at all.
        expr: |
          up{job="lrpilot"} == 0
          or (0 * max_over_time(up{job="lrpilot"}[15m]) unless up{job="lrpilot"})
          or absent_over_time(up{job="lrpilot"}[15m])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The lrpilot service {{ with $labels.instance }}at {{ . }} {{ end }}is down.
          description: Trainers go on by themselves, but runs cannot start there. Check its log.

      - alert: LrpilotStoreErrors
        expr: increase(lrpilot_store_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The service at {{ $labels.instance }} failed to use its store.
          description: Its log names the cause, such as a full disk or a lost database.

  # Names are quoted, and advice uses the id, because a name can hold anything.
  - name: lrpilot-runs
    rules:
      # After a run moves, two replicas report it for a while. The one that heard last is right.
      - record: instance_run_id:lrpilot_run_last_heard:topk1
        expr: |
          topk by (run_id) (1, timestamp(lrpilot_run_silence_seconds) - lrpilot_run_silence_seconds)

      - alert: LrpilotRunSilent
        expr: min by (run, run_id) (lrpilot_run_silence_seconds) > 600
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: Run {{ printf "%q" $labels.run }} has been silent for over ten minutes.
          description: Its trainer may have crashed or hung. See `lrpilot runs show {{ $labels.run_id }}`.

      - alert: LrpilotRunDiverging
        expr: |
          max by (run, run_id) (
            lrpilot_run_phase and on (instance, run_id) instance_run_id:lrpilot_run_last_heard:topk1
          ) == 3
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: Run {{ printf "%q" $labels.run }} is diverging.
          description: See `lrpilot runs plot {{ $labels.run_id }}`, and pin a lower rate or restart it.

      - alert: LrpilotRateOnFloor
        expr: |
          max by (run, run_id) (
            lrpilot_run_at_floor and on (instance, run_id) instance_run_id:lrpilot_run_last_heard:topk1
          ) == 1
          and min by (run, run_id) (lrpilot_run_silence_seconds) <= 600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Run {{ printf "%q" $labels.run }} has had its lowest rate for 15 minutes.
          description: It may have stopped learning. See `lrpilot runs plot {{ $labels.run_id }}`.
