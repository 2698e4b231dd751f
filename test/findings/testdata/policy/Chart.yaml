apiVersion: v2
name: policy
version: 0.1.0
