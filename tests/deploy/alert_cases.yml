rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a server that fails or leaves discovery is down, but one missed scrape is nothing
    interval: 1m
    input_series:
      - {series: 'up{job="lrpilot", instance="fails"}', values: 1 1 0x8}
      - {series: 'up{job="lrpilot", instance="leaves"}', values: 1 1 stale}
      - {series: 'up{job="lrpilot", instance="blips"}', values: 1 1 0 1x7}
      - {series: 'up{job="simulator", instance="finished"}', values: 0x10}
    alert_rule_test:
      - {alertname: LrpilotDown, eval_time: 2m}
      - alertname: LrpilotDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: lrpilot, instance: fails}
            exp_annotations:
              summary: The lrpilot service at fails is down.
              description: &down Trainers go on by themselves, but runs cannot start there. Check its log.
          - exp_labels: {severity: critical, job: lrpilot, instance: leaves}
            exp_annotations:
              summary: The lrpilot service at leaves is down.
              description: *down

  - name: with no target at all, the service is down
    interval: 1m
    alert_rule_test:
      - alertname: LrpilotDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: lrpilot}
            exp_annotations: {summary: The lrpilot service is down., description: *down}

  - name: one store error fires for five minutes, and a restart does not
    interval: 1m
    input_series:
      - {series: 'lrpilot_store_errors_total{instance="a"}', values: 0 0 1x10}
      - {series: 'lrpilot_store_errors_total{instance="restarts"}', values: 7 7 0x10}
    alert_rule_test:
      - {alertname: LrpilotStoreErrors, eval_time: 1m}
      - alertname: LrpilotStoreErrors
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The service at a failed to use its store.
              description: Its log names the cause, such as a full disk or a lost database.
      - {alertname: LrpilotStoreErrors, eval_time: 9m}

  - name: a run is silent only if no replica hears from it, and its name stays on one line
    interval: 1m
    input_series:
      - {series: 'lrpilot_run_silence_seconds{run="a\"\nb", run_id="quiet", instance="a"}', values: 0+60x15}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="moved", instance="a"}', values: 0+60x15}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="moved", instance="b"}', values: 1x15}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="closed", instance="a"}', values: 0+60x9 stale}
    alert_rule_test:
      - {alertname: LrpilotRunSilent, eval_time: 10m}
      - alertname: LrpilotRunSilent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, run: "a\"\nb", run_id: quiet}
            exp_annotations:
              summary: Run "a\"\nb" has been silent for over ten minutes.
              description: Its trainer may have crashed or hung. See `lrpilot runs show quiet`.

  - name: a diverging run fires once across a move, apart from a namesake that recovered
    interval: 1m
    input_series:
      - {series: 'lrpilot_run_phase{run="x", run_id="bad", instance="a"}', values: 1 3x4}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="bad", instance="a"}', values: 0 0+60x4}
      - {series: 'lrpilot_run_phase{run="x", run_id="bad", instance="b"}', values: _ _ 3x3}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="bad", instance="b"}', values: _ _ 0x3}
      - {series: 'lrpilot_run_phase{run="x", run_id="well", instance="a"}', values: 1 3x4}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="well", instance="a"}', values: 0 0+60x4}
      - {series: 'lrpilot_run_phase{run="x", run_id="well", instance="b"}', values: _ _ 1x3}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="well", instance="b"}', values: _ _ 0x3}
    alert_rule_test:
      - {alertname: LrpilotRunDiverging, eval_time: 1m}
      - alertname: LrpilotRunDiverging
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, run: x, run_id: bad}
            exp_annotations:
              summary: Run "x" is diverging.
              description: See `lrpilot runs plot bad`, and pin a lower rate or restart it.

  - name: a rate is stuck after 15 minutes on its floor, unless it rose or the run fell silent
    interval: 1m
    input_series:
      - {series: 'lrpilot_run_at_floor{run="x", run_id="stuck", instance="a"}', values: 0 1x20}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="stuck", instance="a"}', values: 0x21}
      - {series: 'lrpilot_run_at_floor{run="x", run_id="rose", instance="a"}', values: 1x8 0 1x11}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="rose", instance="a"}', values: 0x21}
      - {series: 'lrpilot_run_at_floor{run="x", run_id="quiet", instance="a"}', values: 1x21}
      - {series: 'lrpilot_run_silence_seconds{run="x", run_id="quiet", instance="a"}', values: 0+60x21}
    alert_rule_test:
      - {alertname: LrpilotRateOnFloor, eval_time: 15m}
      - alertname: LrpilotRateOnFloor
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, run: x, run_id: stuck}
            exp_annotations:
              summary: Run "x" has had its lowest rate for 15 minutes.
              description: It may have stopped learning. See `lrpilot runs plot stuck`.
