apiVersion: 1
datasources:
  - name: Millrace
    uid: millrace
    type: grafana-postgresql-datasource
    isDefault: true
    url: millrace:6470
    user: grafana
    jsonData: { database: millrace, sslmode: disable, postgresVersion: 1500 }
    secureJsonData:
      password: $MILLRACE_PASSWORD
