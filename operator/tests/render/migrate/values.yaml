fleet:
  enabled: true
  name: edge
  spec:
    listeners:
      - {name: http, port: 8080, servicePort: 80, proxyProtocol: {from: [10.0.0.0/8, 172.16.0.1/32]}}
      - name: https
        protocol: HTTPS
        port: 8443
        servicePort: 443
        proxyProtocol: {from: [10.0.0.0/8, 172.16.0.1/32]}
        defaultCertificateRef: {namespace: certs, name: wildcard}
    service:
      type: LoadBalancer
      externalTrafficPolicy: Local
      loadBalancerSourceRanges: [10.0.0.0/8]
      annotations: {service.beta.kubernetes.io/aws-load-balancer-scheme: internal}
    trustedProxies: [10.0.0.0/8, 172.16.0.1/32]
    defaultMaxBodySize: 50Mi
    hostOwnership: Shared
    hostAssignments: [{host: shop.example.com, namespace: shop}]
    tracing:
      collector: collector.monitoring.svc:4317
      serviceName: nginx
      samplePercent: 25.0
      trustIncoming: true
      allRules: true
    ingress:
      classes: [nginx]
      writeAddresses: false
      settings:
        global-auth-url: http://sso.auth.svc/check
        location-snippet: 'more_set_headers "X-Motto: say \"hi\"; deny all";'
        proxy-read-timeout: "600"
ingressClass:
  enabled: true
tcp:
  "5432": db/postgres:5432
