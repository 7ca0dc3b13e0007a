# A signer to try, with SoftHSM, its console and a seller that settles nothing. See docs/reference/deployment.md.
name: signerd

x-signerd: &signerd
  build: .
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - ./deploy/compose:/etc/signerd:ro
    - data:/var/lib/signerd

services:
  setup:
    <<: *signerd
    command: [init, --from, /etc/signerd, --softhsm, --apply]

  signer:
    <<: *signerd
    command: [serve]
    depends_on:
      setup: { condition: service_completed_successfully }
    ports: ["127.0.0.1:7402:7402"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:7404/readyz')"]
      interval: 10s
      start_period: 30s
    restart: unless-stopped
    stop_grace_period: 20s

  console:
    <<: *signerd
    command: [console]
    depends_on:
      setup: { condition: service_completed_successfully }
    ports: ["127.0.0.1:7403:7403"]
    restart: unless-stopped

  seller:
    <<: *signerd
    command: [demo, seller, --listen, "0.0.0.0:4021"]
    volumes: []
    ports: ["127.0.0.1:4021:4021"]

volumes:
  data:
