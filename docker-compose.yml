# docker compose up, then open http://127.0.0.1:3000. docs/operations.md has the rest.
name: lrpilot

x-lrpilot: &lrpilot
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 60s

x-service: &service
  <<: *lrpilot
  command: [serve]
  restart: unless-stopped
  healthcheck:
    <<: *checks
    test: [CMD, python, /opt/healthcheck.py, "127.0.0.1:50051"]

x-service-environment: &service-environment
  LRPILOT_LISTEN: 0.0.0.0:50051
  LRPILOT_METRICS: 0.0.0.0:9464
  LRPILOT_POLICIES: policies
  LRPILOT_TOKEN: ${LRPILOT_TOKEN:-}
  # The network is private. Once there is a token, it is required all the same.
  LRPILOT_ALLOW_UNAUTHENTICATED: "1"

x-simulator: &simulator
  <<: *lrpilot
  environment:
    LRPILOT_ADDRESS: lrpilot:50051
    LRPILOT_TOKEN: ${LRPILOT_TOKEN:-}
    LRPILOT_ALLOW_PLAINTEXT_TOKEN: "1"
    no_grpc_proxy: lrpilot  # Docker hands its proxy settings to every container.
  volumes: ["results:/data/results"]
  depends_on:
    lrpilot: {condition: service_healthy}
    prometheus: {condition: service_healthy}
  healthcheck:
    <<: *checks
    # Not /metrics: the simulator would take that for its last scrape, and exit.
    test:
      - CMD
      - python
      - -c
      - import socket; socket.create_connection(("127.0.0.1", 9465), 3).close()

x-replica: &replica
  <<: *service
  profiles: [replicas]
  environment:
    <<: *service-environment
    LRPILOT_STORE: postgresql://lrpilot@postgres:5432/lrpilot
    PGPASSWORD: ${POSTGRES_PASSWORD:-}
  volumes: ["policies:/data/policies"]
  depends_on:
    postgres: {condition: service_healthy}

services:
  lrpilot:
    <<: *service
    environment:
      <<: *service-environment
      LRPILOT_STORE: runs.db
    volumes: ["runs:/data", "policies:/data/policies"]
    ports: ["127.0.0.1:50051:50051"]

  sim-td:
    <<: *simulator
    command:
      - sim
      - td
      - --runs=${SIM_RUNS:-4}
      - --episodes=${SIM_EPISODES:-10000}
      - --every=250
      - --workers=1
      - --metrics=0.0.0.0:9465

  sim-pg:
    <<: *simulator
    command:
      - sim
      - pg
      - --task=minigolf
      - --task=navigation2d
      - --contexts=${SIM_CONTEXTS:-200}
      - --tuning-contexts=${SIM_CONTEXTS:-200}
      - --workers=1
      - --metrics=0.0.0.0:9465

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *checks
      # BusyBox would ask the proxy, whatever no_proxy says.
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    environment:
      # Anyone who reaches the port can look, and there is no account to guess a password for.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      NO_PROXY: prometheus
    volumes:
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  postgres:
    profiles: [replicas]
    image: postgres:17.6-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: lrpilot
      # PostgreSQL refuses an empty one. Requiring it here would stop the default profile too.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *checks
      # Over TCP, which is off while the first start sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=lrpilot]

  replica-1: *replica
  replica-2: *replica

  haproxy:
    profiles: [replicas]
    image: haproxy:3.2.4-alpine
    restart: unless-stopped
    environment:
      PROXY_LISTEN: 0.0.0.0:50051
      REPLICA_1: replica-1:50051
      REPLICA_2: replica-2:50051
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:50052:50051"]
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}
    healthcheck:
      <<: *checks
      test: [CMD, nc, -z, 127.0.0.1, "50051"]

volumes:
  runs:
  policies:
  results:
  prometheus:
  grafana:
  postgres:
