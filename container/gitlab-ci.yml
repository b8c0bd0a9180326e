# A merge gate in GitLab CI. Copy it to .gitlab-ci.yml in the repository that holds your suite, in
# suite/. `harness bench --help` lists the options.
#
# CI/CD variables: HARNESS_SOURCE, what pip installs the harness from, such as git+URL@COMMIT
#                  HARNESS_MODEL, such as openai/NAME
#                  OPENAI_API_KEY, masked
#                  HARNESS_SIGNING_KEY, of type File, from `openssl genpkey -algorithm ed25519`
#
# --strict needs a runner with cap_add = ["SYS_ADMIN", "NET_ADMIN"] under [runners.docker],
# and on a host with AppArmor, security_opt = ["apparmor=unconfined"].
# Without those, leave it out: the runs fall to the reduced level, and the summary says so.
# Whoever writes a task is trusted as root, with these variables.

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

stages: [bench, gate]

default:
  image: debian:12-slim
  before_script:
    - apt-get -qq update
    - apt-get -qq install -y ca-certificates gcc git libcap-dev python3-dev python3-venv
    - python3 -m venv /opt/harness
    - /opt/harness/bin/pip install --quiet "$HARNESS_SOURCE"

shard:
  stage: bench
  parallel: 4
  timeout: 2h
  script:
    - |
      bench() {
        /opt/harness/bin/harness bench suite --model "$HARNESS_MODEL" --strict -j 4 \
          --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX"
      }
      # Status 3 means that errors remain. The same command runs only those again.
      bench || { [ $? -eq 3 ] && bench; }
  artifacts:
    when: always
    paths: [shards/]
    expire_in: 1 week

gate:
  stage: gate
  when: always
  script:
    - /opt/harness/bin/harness merge shards/* --out results --min-pass-rate 0.8
  artifacts:
    when: always
    paths: [results/]
    reports:
      junit: results/junit.xml
