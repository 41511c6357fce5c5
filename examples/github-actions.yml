# Copy to .github/workflows/ in a repository that has bergsql.toml and maintain.sql at its root.
#
# bergsql is built from source, once for each commit of it. Set these in the repository:
#   variable BERGSQL_GIT_URL   where to clone bergsql from
#   variable BERGSQL_COMMIT    the commit to build
#   secret   CATALOG_TOKEN     what bergsql.toml calls ${CATALOG_TOKEN}
name: Maintain tables

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
  pull_request:
    paths: [maintain.sql]

permissions:
  contents: read

concurrency: maintain-${{ github.ref }}

jobs:
  maintain:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      TABLE: sales.orders
    steps:
      - uses: actions/checkout@v5

      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/bergsql
          key: bergsql-${{ vars.BERGSQL_COMMIT }}

      - name: Build bergsql
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          GIT_URL: ${{ vars.BERGSQL_GIT_URL }}
          COMMIT: ${{ vars.BERGSQL_COMMIT }}
        run: |
          rustup toolchain install 1.100 --profile minimal
          cargo +1.100 install --locked --git "$GIT_URL" --rev "$COMMIT" bergsql

      # Saved now, so that an unhealthy table does not cost the build.
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/.cargo/bin/bergsql
          key: bergsql-${{ vars.BERGSQL_COMMIT }}

      # Needs no catalog, so a pull request gets no secret.
      - name: Check the script
        if: github.event_name == 'pull_request'
        run: bergsql --check -v table="$TABLE" -f maintain.sql

      - name: Maintain the table
        if: github.event_name != 'pull_request'
        env:
          CATALOG_TOKEN: ${{ secrets.CATALOG_TOKEN }}
        run: bergsql -v table="$TABLE" -f maintain.sql
