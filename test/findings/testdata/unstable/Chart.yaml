apiVersion: v2
name: unstable
version: 0.1.0
