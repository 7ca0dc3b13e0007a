// SPDX-License-Identifier: MIT
// A stand-in for x402's proxy for `upto`, which is in no package. It has the same interface and makes the same checks.
pragma solidity ^0.8.26;

struct TokenPermissions {
    address token;
    uint256 amount;
}

struct PermitTransferFrom {
    TokenPermissions permitted;
    uint256 nonce;
    uint256 deadline;
}

struct TransferDetails {
    address to;
    uint256 requestedAmount;
}

struct Witness {
    address to;
    address facilitator;
    uint256 validAfter;
}

struct TokenPermit {
    uint256 value;
    uint256 deadline;
    bytes32 r;
    bytes32 s;
    uint8 v;
}

interface Permit2 {
    function permitWitnessTransferFrom(
        PermitTransferFrom calldata permit,
        TransferDetails calldata details,
        address owner,
        bytes32 witness,
        string calldata witnessType,
        bytes calldata signature
    ) external;
}

interface Token {
    function permit(address owner, address spender, uint256 value, uint256 deadline, uint8 v, bytes32 r, bytes32 s)
        external;
}

contract UptoProxy {
    address public constant PERMIT2 = 0x000000000022D473030F116dDEE9F6B43aC78BA3;
    bytes32 public constant WITNESS_TYPEHASH = keccak256("Witness(address to,address facilitator,uint256 validAfter)");
    string public constant WITNESS_TYPE_STRING =
        "Witness witness)TokenPermissions(address token,uint256 amount)Witness(address to,address facilitator,uint256 validAfter)";

    event Settled();
    event PermitFailed();

    function settle(
        PermitTransferFrom calldata permit,
        uint256 amount,
        address owner,
        Witness calldata witness,
        bytes calldata signature
    ) public {
        require(msg.sender == witness.facilitator, "UnauthorizedFacilitator");
        require(amount > 0 && amount <= permit.permitted.amount, "InvalidAmount");
        require(block.timestamp >= witness.validAfter, "PaymentTooEarly");
        bytes32 hash = keccak256(abi.encode(WITNESS_TYPEHASH, witness));
        Permit2(PERMIT2).permitWitnessTransferFrom(
            permit, TransferDetails(witness.to, amount), owner, hash, WITNESS_TYPE_STRING, signature
        );
        emit Settled();
    }

    function settleWithPermit(
        TokenPermit calldata own,
        PermitTransferFrom calldata permit,
        uint256 amount,
        address owner,
        Witness calldata witness,
        bytes calldata signature
    ) external {
        require(own.value == permit.permitted.amount, "Permit2612AmountMismatch");
        try Token(permit.permitted.token).permit(owner, PERMIT2, own.value, own.deadline, own.v, own.r, own.s) {}
        catch {
            emit PermitFailed();
        }
        settle(permit, amount, owner, witness, signature);
    }
}

// A facilitator that calls through a contract. It makes the calls that it was given before, whatever its input is.
contract Relay {
    address[] private targets;
    bytes[] private inputs;

    function queue(address target, bytes calldata input) external {
        targets.push(target);
        inputs.push(input);
    }

    fallback() external {
        for (uint256 i = 0; i < targets.length; i++) {
            (bool worked,) = targets[i].call(inputs[i]);
            require(worked, "a call reverted");
        }
        delete targets;
        delete inputs;
    }
}
