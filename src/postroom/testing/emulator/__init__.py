"""AWS on loopback: moto, and everything that corrects it. Private.

Corrections are subclasses that only a sandbox uses, so `moto.mock_aws` elsewhere in the process is as it was.
"""
